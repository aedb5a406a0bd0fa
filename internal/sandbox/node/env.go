package node

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/billet-project/billet/internal/sandbox/ports"
)

var (
	variable      = regexp.MustCompile(`\$\$|\$\([^)]*\)`)
	metadataEntry = regexp.MustCompile(`^metadata\.(labels|annotations)\['(.*)'\]$`)
)

// expand replaces $(NAME) where NAME is set, and $$ with $.
func expand(text string, env map[string]string) string {
	return variable.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, set := env[match[2:len(match)-1]]; set {
			return value
		}
		return match
	})
}

func (p *pod) environment(spec corev1.Container) (map[string]string, error) {
	if len(spec.EnvFrom) > 0 {
		return nil, errors.New("the sandbox does not support envFrom; name each variable under env")
	}
	env := map[string]string{"HOSTNAME": cmp.Or(p.object.Spec.Hostname, p.object.Name)}
	for _, v := range spec.Env {
		var err error
		switch from := v.ValueFrom; {
		case from == nil:
			env[v.Name] = expand(v.Value, env)
		case from.FieldRef != nil:
			env[v.Name] = p.field(from.FieldRef.FieldPath)
		case from.ConfigMapKeyRef != nil:
			key := from.ConfigMapKeyRef
			source, readErr := p.pool.core.CoreV1().ConfigMaps(p.object.Namespace).Get(p.ctx, key.Name, metav1.GetOptions{})
			err = setFromKey(env, v.Name, source.Data, key.Key, key.Optional, readErr)
		case from.SecretKeyRef != nil:
			key := from.SecretKeyRef
			source, readErr := p.pool.core.CoreV1().Secrets(p.object.Namespace).Get(p.ctx, key.Name, metav1.GetOptions{})
			err = setFromKey(env, v.Name, source.Data, key.Key, key.Optional, readErr)
		case from.ResourceFieldRef != nil:
			env[v.Name] = "0" // the sandbox neither reserves nor limits resources
		default:
			err = errors.New("the sandbox does not support its source")
		}
		if err != nil {
			return nil, fmt.Errorf("variable %s: %w", v.Name, err)
		}
	}
	return env, nil
}

func setFromKey[V string | []byte](env map[string]string, name string, data map[string]V, key string, optional *bool, readErr error) error {
	value, found := data[key]
	switch {
	case found:
		env[name] = string(value)
		return nil
	case optional != nil && *optional && (readErr == nil || apierrors.IsNotFound(readErr)):
		return nil
	}
	return cmp.Or(readErr, fmt.Errorf("couldn't find key %s", key))
}

// field serves the downward API. The API server has refused any path not handled here.
func (p *pod) field(path string) string {
	if entry := metadataEntry.FindStringSubmatch(path); entry != nil {
		if entry[1] == "labels" {
			return p.object.Labels[entry[2]]
		}
		return p.object.Annotations[entry[2]]
	}
	switch path {
	case "metadata.name":
		return p.object.Name
	case "metadata.namespace":
		return p.object.Namespace
	case "metadata.uid":
		return string(p.object.UID)
	case "spec.nodeName":
		return p.object.Spec.NodeName
	case "spec.serviceAccountName":
		return p.object.Spec.ServiceAccountName
	}
	return ports.Loopback // the addresses of Pod and host
}
