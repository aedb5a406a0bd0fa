package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/inflight"
	"github.com/billet-project/billet/gateway/internal/request"
	"github.com/billet-project/billet/internal/access"
	"github.com/billet-project/billet/internal/field"
)

// session is the gateway as one connection sees it. Every API is a view of a session.
type session struct {
	*Gateway
	caller access.Caller
}

func (g *Gateway) session(client *x509.Certificate) session {
	return session{Gateway: g, caller: access.NewCaller(client)}
}

// authorizeAndLimit checks the caller's permission and rate, and then validates the request. Its error is the status to answer with.
// Permission comes first, so that a refused caller learns nothing and costs little.
func (s session) authorizeAndLimit(ctx context.Context, verb access.Verb, namespace string, validate func() error) error {
	return s.check(ctx, (*access.Rules).Admit, verb, namespace, validate)
}

// authorize checks permission and validates, for calls that a rate limit must never hold back.
func (s session) authorize(ctx context.Context, verb access.Verb, namespace string, validate func() error) error {
	return s.check(ctx, (*access.Rules).Permit, verb, namespace, validate)
}

// accessCheck is a method of access.Rules.
type accessCheck func(rules *access.Rules, caller access.Caller, verb access.Verb, namespace string) error

func (s session) check(ctx context.Context, allow accessCheck, verb access.Verb, namespace string, validate func() error) error {
	namespace = request.Namespace(namespace)
	if err := allow(s.rules.Rules(), s.caller, verb, namespace); err != nil {
		return refused(err)
	}
	if err := validate(); err != nil {
		return invalid(err)
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(attribute.String("billet.caller", s.caller.Name), attribute.String("k8s.namespace.name", namespace))
	}
	return nil
}

// confine tells the back end whose call it is, and in which namespaces it may claim.
func (s session) confine(ctx context.Context, verb access.Verb, namespace string) context.Context {
	ctx = access.WithCaller(ctx, s.caller.Name)
	return access.WithTargets(ctx, s.rules.Rules().Targets(s.caller, verb, request.Namespace(namespace)))
}

func refused(cause error) error {
	if limited, ok := errors.AsType[*access.RateError](cause); ok {
		return retryLater(billetv1.Failure_RATE_LIMITED, cause, limited.RetryAfter)
	}
	return failure(codes.PermissionDenied, billetv1.Failure_NOT_ALLOWED, cause.Error())
}

// notRead is the status for a request that could not be read or decoded.
func notRead(cause error) error {
	if inflight.IsTemporary(cause) {
		return retryLater(billetv1.Failure_OVERLOADED, cause, inflight.RetryAfter)
	}
	return invalid(cause)
}

// retryLater does not use ResourceExhausted, which would read as "no server".
func retryLater(reason billetv1.Failure_Reason, cause error, pause time.Duration) error {
	return withDetails(status.New(codes.Unavailable, cause.Error()), &billetv1.Failure{Reason: reason, RetryAfter: durationpb.New(pause)})
}

func invalid(cause error) error {
	violation := &errdetails.BadRequest_FieldViolation{Description: cause.Error()}
	mistake, ok := errors.AsType[*field.Error](cause)
	if ok {
		violation.Field, violation.Description = string(mistake.Path), mistake.Problem
	}
	return invalidError{mistake: mistake, status: statusOf(failure(codes.InvalidArgument, billetv1.Failure_INVALID_REQUEST, cause.Error(),
		&errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{violation}}))}
}

// invalidError is a status that keeps its mistake, if it has one, for the console.
type invalidError struct {
	status  *status.Status
	mistake *field.Error
}

func (e invalidError) Error() string              { return e.status.Err().Error() }
func (e invalidError) GRPCStatus() *status.Status { return e.status }

func failure(code codes.Code, reason billetv1.Failure_Reason, message string, more ...protoadapt.MessageV1) error {
	return withDetails(status.New(code, message), append([]protoadapt.MessageV1{&billetv1.Failure{Reason: reason}}, more...)...)
}

func withDetails(bare *status.Status, details ...protoadapt.MessageV1) error {
	detailed, err := bare.WithDetails(details...)
	if err != nil {
		return bare.Err()
	}
	return detailed.Err()
}

// statusOf reads an error as gRPC would send it.
func statusOf(err error) *status.Status {
	if known, ok := status.FromError(err); ok {
		return known
	}
	return status.FromContextError(err)
}
