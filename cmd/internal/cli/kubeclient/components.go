package kubeclient

import (
	"context"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Verb is a long-running verb of billet.
type Verb string

// The verbs that Deployments run.
const (
	Allocator  Verb = "allocator"
	Controller Verb = "controller"
	Ping       Verb = "ping"
)

// Component is a Deployment of Billet. It is known by what it runs, so its name and labels are the installer's to choose.
type Component struct {
	appsv1.Deployment
	Verb      Verb
	Container corev1.Container
}

// Components are those of one installation.
type Components []Component

// Components finds Billet's Deployments in a namespace.
func (c *Cluster) Components(ctx context.Context, namespace string) (Components, error) {
	var list appsv1.DeploymentList
	if err := c.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return nil, c.Failed("listing Deployments", err)
	}
	var found Components
	for _, deployment := range list.Items {
		for _, container := range deployment.Spec.Template.Spec.Containers {
			for _, verb := range []Verb{Allocator, Controller, Ping} {
				if words := slices.Concat(container.Command, container.Args); slices.Contains(words[:min(len(words), 2)], string(verb)) {
					found = append(found, Component{deployment, verb, container})
				}
			}
		}
	}
	return found, nil
}

// Running keeps the components that run a verb.
func (c Components) Running(verb Verb) Components {
	return slices.DeleteFunc(slices.Clone(c), func(component Component) bool { return component.Verb != verb })
}

// AnyReady reports whether there is a ready replica.
func (c Components) AnyReady() bool {
	return slices.ContainsFunc(c, func(component Component) bool { return component.Status.ReadyReplicas > 0 })
}

// Flag returns a flag's value, from the arguments or else the environment.
func (c Component) Flag(name string) string {
	words := slices.Concat(c.Container.Command, c.Container.Args)
	for i, word := range slices.Backward(words) {
		if value, ok := strings.CutPrefix(word, "--"+name+"="); ok {
			return value
		} else if word == "--"+name && i+1 < len(words) {
			return words[i+1]
		}
	}
	for _, variable := range c.Container.Env {
		if variable.Name == strings.ToUpper(strings.ReplaceAll(name, "-", "_")) {
			return variable.Value
		}
	}
	return ""
}

// Mounted returns the volume at a directory, which is empty if there is none.
func (c Component) Mounted(dir string) corev1.VolumeSource {
	for _, mount := range c.Container.VolumeMounts {
		for _, volume := range c.Spec.Template.Spec.Volumes {
			if mount.MountPath == dir && volume.Name == mount.Name {
				return volume.VolumeSource
			}
		}
	}
	return corev1.VolumeSource{}
}

// Serves reports whether the component's --namespaces include this one.
func (c Component) Serves(namespace string) bool {
	served := strings.FieldsFunc(strings.ToLower(c.Flag("namespaces")), func(r rune) bool { return r == ',' || r == ' ' })
	return len(served) == 0 || slices.Contains(served, namespace)
}

// controllerLeases are held by Billet's controller and by Agones's.
var controllerLeases = []string{"billet-controller", "agones-controller-lock"}

// leaseSkew allows for a clock that differs from the cluster's.
const leaseSkew = 30 * time.Second

// LiveController returns the lease of a controller that is at work, Billet's or Agones's, or nil.
func (c *Cluster) LiveController(ctx context.Context) (*coordinationv1.Lease, error) {
	for _, name := range controllerLeases {
		var list coordinationv1.LeaseList
		if err := c.List(ctx, &list, client.MatchingFields{"metadata.name": name}); err != nil {
			return nil, c.Failed("listing leases", err)
		}
		for _, lease := range list.Items {
			spec := lease.Spec
			length := time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0)) * time.Second
			if ptr.Deref(spec.HolderIdentity, "") != "" && spec.RenewTime != nil && time.Since(spec.RenewTime.Time) < length+leaseSkew {
				return &lease, nil
			}
		}
	}
	return nil, nil
}
