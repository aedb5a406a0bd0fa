package ctrlutil

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestRejected(t *testing.T) {
	var servers schema.GroupResource
	for name, tc := range map[string]struct {
		err  error
		want bool
	}{
		"success":                {nil, false},
		"a denial, wrapped":      {fmt.Errorf("deleting: %w", apierrors.NewForbidden(servers, "a", errors.New("no"))), true},
		"a webhook's own code":   {apierrors.NewUnauthorized("no"), true},
		"a webhook that is down": {apierrors.NewInternalError(errors.New("failed calling webhook")), true},
		"a lost race":            {apierrors.NewConflict(servers, "a", errors.New("changed")), false},
		"already gone":           {apierrors.NewNotFound(servers, "a"), false},
		"overload":               {apierrors.NewTooManyRequests("later", 1), false},
		"no answer":              {context.DeadlineExceeded, false},
	} {
		assert.Equal(t, tc.want, Rejected(tc.err), name)
	}
}
