package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/billet-project/billet/controller/internal/namespaces"
)

// newScope checks the options that choose namespaces. It contacts nobody.
func newScope(config *rest.Config, o Options) (namespaces.Scope, error) {
	scope := namespaces.Scope{
		Log: o.Logger, Named: slices.Sorted(slices.Values(o.Namespaces)), Objects: o.NamespaceObjects, ReportUnserved: o.ReportUnserved,
	}
	var err error
	switch selector := strings.TrimSpace(o.NamespaceSelector); {
	case selector == "" && len(o.NamespaceObjects) > 0:
		return scope, errors.New("namespace objects go only to namespaces that are chosen by label; give a namespace selector")
	case selector == "":
	case len(o.Namespaces) == 0:
		return scope, errors.New("a namespace selector adds to the named namespaces, and naming none serves them all; name at least one")
	default:
		if scope.Selector, err = labels.Parse(selector); err != nil {
			return scope, fmt.Errorf("namespace selector %q: %w; write it as example.com/games=true", selector, err)
		}
	}
	for i, object := range o.NamespaceObjects {
		if object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
			return scope, fmt.Errorf("namespace object %d needs an apiVersion, a kind and a metadata.name", i+1)
		}
	}
	scheme, err := newScheme()
	if err != nil {
		return scope, err
	}
	scope.Client, err = client.New(config, client.Options{Scheme: scheme})
	return scope, err
}
