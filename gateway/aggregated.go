package gateway

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/gateway/internal/gsa"
	"github.com/billet-project/billet/internal/allocationlog"
)

// miscellaneousWarning is the one code of a Warning header that Kubernetes clients show.
const miscellaneousWarning = 299

// kubernetesMethod names the aggregated API's one call, where the others have a gRPC method.
const kubernetesMethod = gsa.GroupVersion + "/" + gsa.Kind

// aggregatedAPI serves GameServerAllocation to the API server's front proxy. The API server has
// already authenticated the user and applied RBAC, so the access rules play no part.
func (g *Gateway) aggregatedAPI(proxy *x509.Certificate) http.Handler {
	const collection = "/apis/" + gsa.GroupVersion + "/namespaces/{namespace}/" + gsa.Resource
	version := metav1.GroupVersionForDiscovery{GroupVersion: gsa.GroupVersion, Version: gsa.Version}
	s, mux := g.session(proxy), http.NewServeMux()
	mux.Handle("GET /apis/"+gsa.Group, document(metav1.APIGroup{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroup"},
		Name:     gsa.Group, Versions: []metav1.GroupVersionForDiscovery{version}, PreferredVersion: version,
	}))
	mux.Handle("GET /apis/"+gsa.GroupVersion, document(metav1.APIResourceList{
		TypeMeta:     metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"},
		GroupVersion: gsa.GroupVersion,
		APIResources: []metav1.APIResource{{
			Name: gsa.Resource, SingularName: strings.ToLower(gsa.Kind), ShortNames: []string{"gsa"},
			Kind: gsa.Kind, Namespaced: true, Verbs: metav1.Verbs{"create"},
		}},
	}))
	// The API server logs an error every minute for a service without these.
	mux.Handle("GET /openapi/v2", document(json.RawMessage(`{"swagger":"2.0","info":{"title":"billet","version":"v1"},"paths":{}}`)))
	mux.Handle("GET /openapi/v3", document(json.RawMessage(`{"paths":{}}`)))
	mux.HandleFunc("POST "+collection, s.createAllocation)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/"+gsa.Resource) {
			writeStatus(w, http.StatusMethodNotAllowed,
				"a "+gsa.Kind+" is not stored and can only be created, in a namespace; use kubectl create", nil)
		} else {
			writeStatus(w, http.StatusNotFound, "there is no such path", nil)
		}
	})
	return s.counted(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if names := g.options.Aggregated.ProxyNames(); len(names) > 0 && !slices.Contains(names, proxy.Subject.CommonName) {
			writeStatus(w, http.StatusUnauthorized, "only the Kubernetes API server may call this port; go through it", nil)
			return
		}
		mux.ServeHTTP(w, r)
	}), writeFailure)
}

func (s session) createAllocation(w http.ResponseWriter, r *http.Request) {
	var object *gsa.Object
	err := s.serveCall(w, r, overKubernetes, kubernetesMethod, func(ctx context.Context, body []byte) (err error) {
		if arrived := arrivalOf(ctx); arrived != nil {
			arrived.namespace, arrived.settled = r.PathValue("namespace"), r.URL.Query().Has("dryRun")
		}
		if timeout, err := time.ParseDuration(r.URL.Query().Get("timeout")); err == nil && timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		call, isYAML := httpCallOf(ctx).Call, strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "yaml")
		if object, err = gsa.Decode(call, body, isYAML, r.PathValue("namespace")); err != nil {
			return notRead(err)
		}
		request := &billetv1.AllocateRequest{}
		fill := func() error {
			if err := object.Fill(call, request, headerKeys(ctx)); err != nil {
				return notRead(err)
			}
			return nil
		}
		if r.URL.Query().Has("dryRun") {
			return fill()
		}
		// The API server names its user in this header, unless it was set up with another.
		from := origin{api: allocationlog.Kubernetes, caller: cmp.Or(r.Header.Get("X-Remote-User"), s.caller.Name)}
		reply, err := s.allocate(ctx, from, request, fill)
		if err == nil {
			object.Status.State = stateAllocated
			object.SetServer(reply.GetServer())
		}
		return err
	})
	if billetv1.FailureOf(err).GetReason() == billetv1.Failure_NO_SERVER {
		for _, warning := range billetv1.FailureOf(err).GetWarnings() { // this answer has no message to carry them
			if header, unfit := utilnet.NewWarningHeader(miscellaneousWarning, "-", warning); unfit == nil {
				w.Header().Add("Warning", header)
			}
		}
		object.Status.State, err = stateUnallocated, nil
	}
	if err != nil {
		writeFailure(w, err)
		return
	}
	writeObject(w, http.StatusCreated, object)
}

func writeFailure(w http.ResponseWriter, err error) {
	failed := statusOf(err)
	for _, detail := range failed.Details() {
		if bad, ok := detail.(*errdetails.BadRequest); ok {
			details := &metav1.StatusDetails{Group: gsa.Group, Kind: gsa.Kind}
			for _, violation := range bad.GetFieldViolations() {
				details.Causes = append(details.Causes, metav1.StatusCause{
					Type: metav1.CauseTypeFieldValueInvalid, Field: violation.GetField(), Message: violation.GetDescription(),
				})
			}
			// This is the API server's own form. An allocation has no name until it has a server.
			message := fmt.Sprintf(`%s.%s "" is invalid: %s`, gsa.Kind, gsa.Group, failed.Message())
			writeStatus(w, http.StatusUnprocessableEntity, message, details)
			return
		}
	}
	var details *metav1.StatusDetails
	// client-go resends the request on Retry-After, which would take a second server if this one may have claimed.
	if failure := billetv1.FailureOf(err); retryAfterSeconds(failure) > 0 && !failure.GetMayHaveAllocated() {
		details = &metav1.StatusDetails{Group: gsa.Group, Kind: gsa.Kind, RetryAfterSeconds: retryAfterSeconds(failure)}
		setRetryAfter(w, details.RetryAfterSeconds)
	}
	writeStatus(w, runtime.HTTPStatusFromCode(failed.Code()), failed.Message(), details)
}

var statusReasons = map[int]metav1.StatusReason{
	http.StatusBadRequest:          metav1.StatusReasonBadRequest,
	http.StatusUnauthorized:        metav1.StatusReasonUnauthorized,
	http.StatusForbidden:           metav1.StatusReasonForbidden,
	http.StatusNotFound:            metav1.StatusReasonNotFound,
	http.StatusMethodNotAllowed:    metav1.StatusReasonMethodNotAllowed,
	http.StatusConflict:            metav1.StatusReasonConflict,
	http.StatusUnprocessableEntity: metav1.StatusReasonInvalid,
	http.StatusInternalServerError: metav1.StatusReasonInternalError,
	http.StatusServiceUnavailable:  metav1.StatusReasonServiceUnavailable,
	http.StatusGatewayTimeout:      metav1.StatusReasonTimeout,
}

func writeStatus(w http.ResponseWriter, code int, message string, details *metav1.StatusDetails) {
	writeObject(w, code, metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusFailure, Code: int32(code), Reason: statusReasons[code], Message: message, Details: details,
	})
}

func document(object any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeObject(w, http.StatusOK, object) }
}

func writeObject(w http.ResponseWriter, code int, object any) {
	body, err := json.Marshal(object)
	if err != nil {
		http.Error(w, "encoding the reply: "+err.Error(), http.StatusInternalServerError)
		return
	}
	writeJSON(w, code, body)
}
