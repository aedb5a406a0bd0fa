package cluster

import (
	"maps"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/billet-project/billet/api/allocation"
	peerv1 "github.com/billet-project/billet/api/billet/peer/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/cluster/internal/apiclient"
	"github.com/billet-project/billet/cluster/internal/index"
)

func full(message string) *peerv1.ClaimResponse {
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_FULL, Message: message}
}

func unknown(message string) *peerv1.ClaimResponse {
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_UNKNOWN, Message: message}
}

func notDone(refusal billetv1.Failure_Reason, message string) *peerv1.ClaimResponse {
	return &peerv1.ClaimResponse{Outcome: billetv1.Outcome_NOT_DONE, Refusal: refusal, Message: message}
}

func overloaded(message string, retryAfter time.Duration) *peerv1.ClaimResponse {
	response := notDone(billetv1.Failure_OVERLOADED, message)
	response.RetryAfter = durationpb.New(retryAfter)
	return response
}

// failed answers an attempt that an error of the API server ended. Senders hold an answer against
// the whole cluster unless it names a refusal, so it does wherever the trouble is narrower.
func failed(message string, cause error) *peerv1.ClaimResponse {
	response := notDone(0, message)
	switch {
	case apiclient.Denied(cause):
		response.Refusal = billetv1.Failure_NO_SERVER
	case apiclient.Unauthorized(cause):
		response.Refusal, response.Message = billetv1.Failure_NOT_ALLOWED, "the allocator lacks a permission; run billet doctor: "+message
	case apiclient.Code(cause) == http.StatusTooManyRequests:
		response.Refusal = billetv1.Failure_OVERLOADED
		if pause := apiclient.RetryAfter(cause); pause > 0 {
			response.RetryAfter = durationpb.New(pause)
		}
	}
	return response
}

// conclude turns a queued claim's result into the answer, or into nil if the attempt should choose again.
func (p *Pool) conclude(claimed *queuedClaim, result result) *peerv1.ClaimResponse {
	switch {
	case result.doubt != nil:
		return unknown("the write to GameServer " + claimed.queue.name + " may yet take effect: " + result.doubt.Error())
	case result.refusal != nil:
		// The server and its writer are free for others during the pause. Its slot is not, so that fewer writes are sent.
		if apiclient.AwaitRetry(claimed.wanted, result.refusal) {
			return nil
		}
		return failed("GameServer "+claimed.queue.name+" was not written: "+result.refusal.Error(), result.refusal)
	case result.written == nil:
		return nil
	}
	// Requests that shared a write each see the counters and lists as their own turn left them.
	response := &peerv1.ClaimResponse{Outcome: billetv1.Outcome_ALLOCATED, Server: describe(result.written, claimed.after)}
	event := apiclient.Event{Server: result.written.Meta.Name, UID: result.written.Meta.UID, Reason: "Allocated", Message: "Allocated"}
	p.events.offer(event)
	for _, skipped := range claimed.skipped {
		response.Warnings = append(response.Warnings, skipped.Message)
		event.Warning, event.Reason, event.Message = true, skipped.Reason, skipped.Message
		p.events.offer(event)
	}
	if claimed.before.Allocated && claimed.request.GetConfirmWithin().AsDuration() > 0 {
		response.Warnings = append(response.Warnings,
			"confirm_within has no effect: the request joined a shared server, which is never shut down for it")
	}
	if _, err := parseGameWindow(result.written.Meta.Annotations[confirmWithinAnnotation]); err != nil {
		response.Warnings = append(response.Warnings, err.Error())
		event.Warning, event.Reason, event.Message = true, "InvalidConfirmWithin", err.Error()
		p.events.offer(event)
	}
	if claimed.acknowledgeWithin() > 0 {
		response.Server, response.Loading = nil, &peerv1.Loading{
			ServerName: claimed.queue.name, Left: claimed.request.GetAcknowledgeWithin(), Joined: claimed.before.Allocated,
		}
	}
	p.metrics.succeeded(claimed.tries)
	return response
}

// describe builds a reply that shares nothing with the pool, taking counters and lists from rooms.
func describe(server *apiclient.GameServer, rooms *index.Server) *allocation.AllocationResponse {
	status := &server.Status
	reply := &allocation.AllocationResponse{
		GameServerName: server.Meta.Name.Name, Address: status.Address, NodeName: status.NodeName, Source: "local",
		Metadata: &allocation.AllocationResponse_GameServerMetadata{
			Labels: public(server.Meta.Labels), Annotations: public(server.Meta.Annotations),
		},
	}
	for _, port := range status.Ports {
		reply.Ports = append(reply.Ports, &allocation.AllocationResponse_GameServerStatusPort{Name: port.Name, Port: port.Port})
	}
	for _, address := range status.Addresses {
		reply.Addresses = append(reply.Addresses,
			&allocation.AllocationResponse_GameServerStatusAddress{Type: address.Type, Address: address.Address})
	}
	reply.Counters, reply.Lists = rooms.CounterStatuses(), rooms.ListStatuses()
	return reply
}

func describeAsIs(server *apiclient.GameServer) *allocation.AllocationResponse {
	return describe(server, index.NewServer("", "", nil, server.Status.Counters, server.Status.Lists))
}

// public returns a copy of labels or annotations without Billet's bookkeeping.
func public(all map[string]string) map[string]string {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key, _ string) bool { return strings.HasPrefix(key, claim.Prefix) })
	return kept
}
