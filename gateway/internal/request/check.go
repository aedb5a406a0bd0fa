package request

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/billet-project/billet/internal/field"
	"github.com/billet-project/billet/internal/spelling"
)

// checker keeps the first mistake, so that a list of checks reads as a list.
type checker struct{ err error }

func (c *checker) fail(at field.Path, format string, args ...any) {
	if c.err == nil {
		c.err = at.Errorf(format, args...)
	}
}

// within reports whether checking should go on into a collection of n items.
func (c *checker) within(at field.Path, n, most int) bool {
	if n > most {
		c.fail(at, "has %d items; the limit is %d", n, most)
	}
	return c.err == nil
}

func (c *checker) size(at field.Path, n, most int) {
	if n > most {
		c.fail(at, "is %d bytes; the limit is %d", n, most)
	}
}

func (c *checker) notNegative(at field.Path, n int64) {
	if n < 0 {
		c.fail(at, "is %d; it must be 0 or more", n)
	}
}

func (c *checker) enum(at field.Path, value protoreflect.Enum) {
	values := value.Descriptor().Values()
	if values.ByNumber(value.Number()) == nil {
		c.fail(at, "%d is not a known value; use 0 (%s) to %d (%s)",
			value.Number(), values.Get(0).Name(), values.Len()-1, values.Get(values.Len()-1).Name())
	}
}

// Namespace is the canonical spelling of a namespace. Kubernetes allows no capitals, so they have one meaning.
func Namespace(given string) string { return strings.ToLower(strings.TrimSpace(given)) }

func (c *checker) namespace(at field.Path, namespace *string) {
	*namespace = Namespace(*namespace)
	if *namespace == "" {
		c.fail(at, `is required; name the namespace of the game servers or policies, such as "default"`)
	} else if len(validation.IsDNS1123Label(*namespace)) > 0 {
		c.fail(at, "%s cannot be a namespace; use up to 63 letters, digits and hyphens", spelling.Quote(*namespace))
	}
}

// name checks free text that names something.
func (c *checker) name(at field.Path, name *string, mostBytes int) {
	*name = strings.TrimSpace(*name)
	c.size(at, len(*name), mostBytes)
	switch {
	case *name == "":
		c.fail(at, "is blank; give it a value")
	case strings.ContainsFunc(*name, func(r rune) bool { return unicode.IsControl(r) || r == utf8.RuneError }):
		c.fail(at, "%s has a control character or a damaged one; use printable UTF-8", spelling.Quote(*name))
	}
}

// duration returns the canonical form, in which zero is unset.
func (c *checker) duration(at field.Path, given *durationpb.Duration, most time.Duration) *durationpb.Duration {
	length := given.AsDuration()
	if given != nil && (!given.IsValid() || length < 0 || length > most) {
		c.fail(at, "is %s; use 0s to %s", length, most)
	}
	if length == 0 {
		return nil
	}
	return given
}

// entries trims a map's keys and checks each entry, in key order so that the same request gets the same error.
func entries[V any](c *checker, at field.Path, m map[string]V, most int, check func(at field.Path, key string, value V) V) {
	if len(m) == 0 || !c.within(at, len(m), most) {
		return
	}
	for _, given := range slices.Sorted(maps.Keys(m)) {
		key, value := strings.TrimSpace(given), m[given]
		if key != given {
			if _, twice := m[key]; twice {
				c.fail(at.Key(key), "given twice, with different spaces; keep one")
			}
			delete(m, given)
		}
		m[key] = check(at.Key(key), key, value)
	}
}

func (c *checker) labels(at field.Path, labels map[string]string) {
	entries(c, at, labels, maxEntries, func(at field.Path, key, value string) string {
		c.labelKey(at, key)
		return c.labelValue(at, value)
	})
}

func (c *checker) labelKey(at field.Path, key string) {
	if c.err == nil && len(validation.IsQualifiedName(key)) > 0 {
		c.fail(at, `%s is not a Kubernetes key; use up to 63 letters, digits, "-", "_" and ".", `+
			`with a letter or digit at each end, after an optional "example.com/"`, spelling.Quote(key))
	}
}

func (c *checker) labelValue(at field.Path, value string) string {
	value = strings.TrimSpace(value)
	if c.err == nil && len(validation.IsValidLabelValue(value)) > 0 {
		c.fail(at, `%s is not a label value; use up to 63 letters, digits, "-", "_" and ".", with a letter or digit at each end`,
			spelling.Quote(value))
	}
	return value
}
