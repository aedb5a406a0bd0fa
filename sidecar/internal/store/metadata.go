package store

import (
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

const (
	// maxKey is what the prefix leaves of Kubernetes's 63 characters.
	maxKey    = 59
	maxLabels = 1000
	// maxAnnotationBytes leaves allocations a part of Kubernetes's 256 KiB.
	maxAnnotationBytes = 224 << 10
)

// SetLabel stores a label under the SDK's prefix.
func (s *Store) SetLabel(key, value string) error {
	err := checkKey(key)
	if err == nil && len(validation.IsValidLabelValue(value)) > 0 {
		err = fmt.Errorf("value %.80q is not a label value: use up to 63 %s, or set an annotation", value, nameRule)
	}
	if err := s.tolerateLocally(err); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	labels := map[string]string{agonesv1.SDKPrefix + key: value}
	maps.Copy(labels, s.stored.Labels)
	for _, c := range s.pending() {
		maps.Copy(labels, c.labels)
	}
	if len(labels) > maxLabels {
		return fmt.Errorf("key %q would be one label over the limit of %d; reuse a key", key, maxLabels)
	}
	put(&s.unsent.labels, agonesv1.SDKPrefix+key, value)
	s.submit()
	return nil
}

// SetAnnotation stores an annotation under the SDK's prefix.
func (s *Store) SetAnnotation(key, value string) error {
	if err := s.tolerateLocally(checkKey(key)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	annotations := map[string]string{}
	maps.Copy(annotations, s.stored.Annotations)
	for _, c := range s.pending() {
		maps.Copy(annotations, c.annotations)
	}
	annotations[agonesv1.SDKPrefix+key] = value
	size := 0
	for key, value := range annotations {
		size += len(key) + len(value)
	}
	if size > maxAnnotationBytes {
		return fmt.Errorf("value of %q would bring the annotations to %d bytes, over the limit of %d; store less", key, size, maxAnnotationBytes)
	}
	put(&s.unsent.annotations, agonesv1.SDKPrefix+key, value)
	s.submit()
	return nil
}

const nameRule = "letters, digits, '-', '_' or '.', with a letter or digit at each end"

func checkKey(key string) error {
	if len(key) > maxKey || strings.Contains(key, "/") || len(validation.IsQualifiedName(key)) > 0 {
		return fmt.Errorf("key %.80q is not valid: use 1 to %d %s", key, maxKey, nameRule)
	}
	return nil
}

// tolerateLocally turns a refusal into a warning in local mode, where Agones checks nothing.
func (s *Store) tolerateLocally(err error) error {
	if err != nil && s.local() {
		s.log.Warn("a cluster would refuse this call", "error", err)
		return nil
	}
	return err
}
