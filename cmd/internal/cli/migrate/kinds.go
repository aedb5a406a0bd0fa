package migrate

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
)

// A kind turns a value into what the chart's schema takes. Its error never quotes the value, which may be a secret.
type kind func(any) (any, error)

var (
	label      = matching(`[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?`, "a name of up to 63 lower-case letters, digits and dashes")
	objectName = matching(`[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?`, "a name of up to 253 lower-case letters, digits, dashes and dots")
	port       = integer(1, 65535)
	texts      = mapOf(text)
	objects    = listOf(object)
)

// text also takes what Helm would have quoted.
func text(value any) (any, error) {
	switch value := value.(type) {
	case string:
		return value, nil
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case bool:
		return strconv.FormatBool(value), nil
	}
	return nil, errors.New("must be text")
}

// word is a scalar's text with no space around it, or else empty.
func word(value any) string {
	written, _ := text(value)
	s, _ := written.(string)
	return strings.TrimSpace(s)
}

// boolean refuses "false" in quotes, which a chart's `if` takes as true.
func boolean(value any) (any, error) {
	if _, ok := value.(bool); !ok {
		return nil, errors.New("must be true or false, with no quotes")
	}
	return value, nil
}

func integer(low, high int) kind {
	return func(value any) (any, error) {
		number, err := strconv.Atoi(word(value))
		if err != nil || number < low || number > high {
			return nil, fmt.Errorf("must be a whole number from %d to %d", low, high)
		}
		return number, nil
	}
}

var count = integer(0, math.MaxInt32)

func matching(pattern, description string) kind {
	whole := regexp.MustCompile("^(" + pattern + ")$")
	return func(value any) (any, error) {
		if !whole.MatchString(word(value)) {
			return nil, errors.New("must be " + description)
		}
		return word(value), nil
	}
}

func oneOf(choices ...string) kind {
	return func(value any) (any, error) {
		if i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, word(value)) }); i >= 0 {
			return choices[i], nil
		}
		return nil, errors.New("must be one of " + strings.Join(choices, ", "))
	}
}

func quantity(value any) (any, error) {
	if amount, err := resource.ParseQuantity(word(value)); err != nil || amount.Sign() < 0 {
		return nil, errors.New("must be a quantity, such as 30m or 32Mi")
	}
	return word(value), nil
}

func duration(value any) (any, error) {
	if length, err := time.ParseDuration(word(value)); err != nil || length < 0 {
		return nil, errors.New("must be a duration, such as 10s")
	}
	return word(value), nil
}

func clusterIP(value any) (any, error) {
	if address, err := netip.ParseAddr(word(value)); (err != nil || address.Zone() != "") && word(value) != "None" {
		return nil, errors.New("must be an IP address or None")
	}
	return word(value), nil
}

func portRange(value any) (any, error) {
	if ends, ok := value.([]any); ok && len(ends) == 2 {
		low, lowErr := port(ends[0])
		high, highErr := port(ends[1])
		if lowErr == nil && highErr == nil && low.(int) <= high.(int) {
			return []any{low, high}, nil
		}
	}
	return nil, errors.New("must be a first and a last port, such as [9000, 9100]")
}

func object(value any) (any, error) {
	if _, ok := value.(Values); !ok {
		return nil, errors.New("must be a mapping of names to values")
	}
	return value, nil
}

func mapOf(each kind) kind { return keyedBy(text, each) }

func keyedBy(key, each kind) kind {
	return func(value any) (any, error) {
		if _, err := object(value); err != nil {
			return nil, err
		}
		result := Values{}
		for name, entry := range value.(Values) {
			if entry == nil {
				continue
			}
			tidy, err := key(name)
			if err != nil {
				return nil, fmt.Errorf("each key %w", err)
			}
			if result[tidy.(string)], err = each(entry); err != nil {
				return nil, fmt.Errorf("each entry %w", err)
			}
		}
		return result, nil
	}
}

func listOf(each kind) kind {
	return func(value any) (any, error) {
		items, ok := value.([]any)
		if !ok {
			return nil, errors.New("must be a list")
		}
		result := make([]any, len(items))
		for i, item := range items {
			var err error
			if result[i], err = each(item); err != nil {
				return nil, fmt.Errorf("item %d %w", i+1, err)
			}
		}
		return result, nil
	}
}

// setOf is a list of scalars, less its repeats.
func setOf(each kind, least, most int) kind {
	return func(value any) (any, error) {
		items, err := listOf(each)(value)
		if err != nil {
			return nil, err
		}
		set := []any{}
		for _, item := range items.([]any) {
			if len(set) <= most && !slices.Contains(set, item) {
				set = append(set, item)
			}
		}
		if len(set) < least || len(set) > most {
			return nil, fmt.Errorf("must have %d to %d items", least, most)
		}
		return set, nil
	}
}
