package service

import (
	"context"
	"slices"

	"github.com/billet-project/billet/api/sdk/alpha"
	"github.com/billet-project/billet/sidecar/internal/store"
)

// players is the alpha service. Its errors go out with code Unknown, which is what games expect of Agones.
type players struct {
	alpha.UnimplementedSDKServer
	store  *store.Store
	called func(name string)
}

func (p *players) PlayerConnect(_ context.Context, player *alpha.PlayerID) (*alpha.Bool, error) {
	p.called("playerconnect")
	added, err := p.store.ConnectPlayer(player.GetPlayerID())
	return &alpha.Bool{Bool: added}, err
}

func (p *players) PlayerDisconnect(_ context.Context, player *alpha.PlayerID) (*alpha.Bool, error) {
	p.called("playerdisconnect")
	return &alpha.Bool{Bool: p.store.DisconnectPlayer(player.GetPlayerID())}, nil
}

func (p *players) SetPlayerCapacity(_ context.Context, capacity *alpha.Count) (*alpha.Empty, error) {
	p.called("setplayercapacity")
	return &alpha.Empty{}, p.store.SetPlayerCapacity(capacity.GetCount())
}

func (p *players) GetPlayerCapacity(context.Context, *alpha.Empty) (*alpha.Count, error) {
	p.called("getplayercapacity")
	return &alpha.Count{Count: p.store.Players().Capacity}, nil
}

func (p *players) GetPlayerCount(context.Context, *alpha.Empty) (*alpha.Count, error) {
	p.called("getplayercount")
	return &alpha.Count{Count: p.store.Players().Count}, nil
}

func (p *players) IsPlayerConnected(_ context.Context, player *alpha.PlayerID) (*alpha.Bool, error) {
	p.called("isplayerconnected")
	return &alpha.Bool{Bool: slices.Contains(p.store.Players().IDs, player.GetPlayerID())}, nil
}

func (p *players) GetConnectedPlayers(context.Context, *alpha.Empty) (*alpha.PlayerIDList, error) {
	p.called("getconnectedplayers")
	return &alpha.PlayerIDList{List: p.store.Players().IDs}, nil
}
