package service

import (
	"context"
	"errors"

	"github.com/billet-project/billet/api/sdk/alpha"
)

// errNoPlayerTracking goes out with code Unknown, as from Agones with its gate off.
var errNoPlayerTracking = errors.New("PlayerTracking is not enabled: Billet has no alpha player tracking; " +
	"declare a list such as spec.lists.players and use the beta list calls")

// players refuses the alpha service.
type players struct{ alpha.UnimplementedSDKServer }

func (players) PlayerConnect(context.Context, *alpha.PlayerID) (*alpha.Bool, error) {
	return nil, errNoPlayerTracking
}

func (players) PlayerDisconnect(context.Context, *alpha.PlayerID) (*alpha.Bool, error) {
	return nil, errNoPlayerTracking
}

func (players) SetPlayerCapacity(context.Context, *alpha.Count) (*alpha.Empty, error) {
	return nil, errNoPlayerTracking
}

func (players) GetPlayerCapacity(context.Context, *alpha.Empty) (*alpha.Count, error) {
	return nil, errNoPlayerTracking
}

func (players) GetPlayerCount(context.Context, *alpha.Empty) (*alpha.Count, error) {
	return nil, errNoPlayerTracking
}

func (players) IsPlayerConnected(context.Context, *alpha.PlayerID) (*alpha.Bool, error) {
	return nil, errNoPlayerTracking
}

func (players) GetConnectedPlayers(context.Context, *alpha.Empty) (*alpha.PlayerIDList, error) {
	return nil, errNoPlayerTracking
}
