package leader

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	admission "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	apps "k8s.io/client-go/kubernetes/typed/apps/v1"
	"k8s.io/utils/ptr"
)

const (
	agonesDeployment = "agones-controller"
	agonesMutation   = "agones-mutation-webhook"
	agonesValidation = "agones-validation-webhook"
	// installationPoll is how long finding nothing is believed. Agones takes longer than this to start.
	installationPoll = 3 * time.Second
)

// installation finds an Agones that no lease shows: its controller takes none when it has one replica, and its webhooks never do.
type installation struct {
	deployments apps.DeploymentsGetter
	webhooks    admission.AdmissionregistrationV1Interface
	namespaces  []string
	log         *slog.Logger

	absentUntil time.Time
	warn        sync.Once
}

// look returns errAgones, with the cure, if some part of Agones is live.
func (i *installation) look(ctx context.Context) error {
	if time.Now().Before(i.absentUntil) {
		return nil
	}
	for _, namespace := range i.namespaces {
		deployment, err := i.deployments.Deployments(namespace).Get(ctx, agonesDeployment, metav1.GetOptions{})
		if err == nil && ptr.Deref(deployment.Spec.Replicas, 1) > 0 {
			return fmt.Errorf("%w: its controller would fight this one over every server; "+
				"stop it with: kubectl scale deployment %s -n %s --replicas 0", errAgones, agonesDeployment, namespace)
		} else if err := i.failure(err); err != nil {
			return err
		}
	}
	const webhookFound = "%w: its webhook would refuse this controller's servers; remove it with: kubectl delete %swebhookconfiguration %s"
	mutating, err := i.webhooks.MutatingWebhookConfigurations().Get(ctx, agonesMutation, metav1.GetOptions{})
	if err == nil && len(mutating.Webhooks) > 0 {
		return fmt.Errorf(webhookFound, errAgones, "mutating", agonesMutation)
	} else if err := i.failure(err); err != nil {
		return err
	}
	validating, err := i.webhooks.ValidatingWebhookConfigurations().Get(ctx, agonesValidation, metav1.GetOptions{})
	if err == nil && len(validating.Webhooks) > 0 {
		return fmt.Errorf(webhookFound, errAgones, "validating", agonesValidation)
	} else if err := i.failure(err); err != nil {
		return err
	}
	i.absentUntil = time.Now().Add(installationPoll)
	return nil
}

// failure lets a forbidden read pass with a warning, since roles that were written for 0.1.0 allow none of these.
func (i *installation) failure(err error) error {
	switch {
	case err == nil, apierrors.IsNotFound(err):
		return nil
	case apierrors.IsForbidden(err):
		i.warn.Do(func() {
			i.log.Warn("an Agones that holds no lease could go unseen; let the controller get its Deployment and webhook configurations",
				"error", err)
		})
		return nil
	default:
		return fmt.Errorf("cannot reach the API server: %w", err)
	}
}
