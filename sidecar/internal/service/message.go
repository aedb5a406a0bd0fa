package service

import (
	"maps"
	"strings"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/claim"
	"github.com/billet-project/billet/api/sdk"
)

// toMessage returns the server as its game sees it, without Billet's bookkeeping.
func toMessage(server *agonesv1.GameServer) *sdk.GameServer {
	meta := &sdk.GameServer_ObjectMeta{
		Name:            server.Name,
		Namespace:       server.Namespace,
		Uid:             string(server.UID),
		ResourceVersion: server.ResourceVersion,
		Generation:      server.Generation,
		Annotations:     maps.Clone(server.Annotations),
		Labels:          server.Labels,
	}
	maps.DeleteFunc(meta.Annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, claim.Prefix)
	})
	if !server.CreationTimestamp.IsZero() {
		meta.CreationTimestamp = server.CreationTimestamp.Unix()
	}
	if server.DeletionTimestamp != nil {
		meta.DeletionTimestamp = server.DeletionTimestamp.Unix()
	}
	health := server.Spec.Health
	return &sdk.GameServer{
		ObjectMeta: meta,
		Spec: &sdk.GameServer_Spec{Health: &sdk.GameServer_Spec_Health{
			Disabled:            health.Disabled,
			PeriodSeconds:       health.PeriodSeconds,
			FailureThreshold:    health.FailureThreshold,
			InitialDelaySeconds: health.InitialDelaySeconds,
		}},
		Status: statusMessage(server.Status),
	}
}

func statusMessage(status agonesv1.GameServerStatus) *sdk.GameServer_Status {
	message := &sdk.GameServer_Status{
		State:    string(status.State),
		Address:  status.Address,
		Counters: map[string]*sdk.GameServer_Status_CounterStatus{},
		Lists:    map[string]*sdk.GameServer_Status_ListStatus{},
	}
	for _, port := range status.Ports {
		message.Ports = append(message.Ports, &sdk.GameServer_Status_Port{Name: port.Name, Port: port.Port})
	}
	for _, address := range status.Addresses {
		message.Addresses = append(message.Addresses, &sdk.GameServer_Status_Address{Type: address.Type, Address: address.Address})
	}
	if players := status.Players; players != nil {
		message.Players = &sdk.GameServer_Status_PlayerStatus{Count: players.Count, Capacity: players.Capacity, Ids: players.IDs}
	}
	for name, counter := range status.Counters {
		message.Counters[name] = &sdk.GameServer_Status_CounterStatus{Count: counter.Count, Capacity: counter.Capacity}
	}
	for name, list := range status.Lists {
		message.Lists[name] = &sdk.GameServer_Status_ListStatus{Capacity: list.Capacity, Values: list.Values}
	}
	return message
}
