package ctrlutil

import (
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Rejected reports whether the API server answered a write with an error that a person should see. Beyond what is Refused,
// that is an admission webhook that is down or denies with a code of its own choosing. The write may have happened.
func Rejected(err error) bool {
	var status apierrors.APIStatus
	passing := apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.IsTooManyRequests(err) || apierrors.IsTimeout(err) || apierrors.IsServerTimeout(err)
	return errors.As(err, &status) && !passing
}
