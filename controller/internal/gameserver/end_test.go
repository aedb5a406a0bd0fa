package gameserver

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
)

func TestARefusedDeletionKeepsItsFirstText(t *testing.T) {
	first := deleteRefused(agonesv1.GameServerStatus{State: agonesv1.StateShutdown, Reason: "ScaledDown"}, errors.New("request 1"))
	assert.Equal(t, agonesv1.GameServerStatus{State: agonesv1.StateShutdown, Reason: ReasonDeleteRefused, Message: "request 1"}, first)
	assert.Equal(t, first, deleteRefused(first, errors.New("request 2")))
}
