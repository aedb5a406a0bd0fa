package local

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
)

func TestACatchUpThatIsToldToWaitIsOverload(t *testing.T) {
	busy := catchUpError{fmt.Errorf("listing: %w", apierrors.NewTooManyRequests("slow down", 8))}
	assert.Equal(t, codes.Unavailable, status.Code(busy))
	assert.Equal(t, billetv1.Failure_OVERLOADED, notCaughtUp(busy).GetRefusal())
	assert.Equal(t, 8*time.Second, notCaughtUp(busy).GetRetryAfter().AsDuration())

	failed := notCaughtUp(catchUpError{apierrors.NewServiceUnavailable("etcd is away")})
	assert.Equal(t, billetv1.Failure_REASON_UNSPECIFIED, failed.GetRefusal())
	assert.Contains(t, failed.GetMessage(), "etcd is away")
}
