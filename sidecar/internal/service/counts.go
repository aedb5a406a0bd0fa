package service

import (
	"context"
	"errors"
	"fmt"

	agonesv1 "github.com/billet-project/billet/api/agones/v1"
	"github.com/billet-project/billet/api/sdk/beta"
	"github.com/billet-project/billet/sidecar/internal/store"
)

// counts is the beta service. Its errors go out with code Unknown, which is what games expect of Agones.
type counts struct {
	beta.UnimplementedSDKServer
	store  *store.Store
	called func(name string)
}

func (c *counts) GetCounter(_ context.Context, request *beta.GetCounterRequest) (*beta.Counter, error) {
	c.called("getcounter")
	counter, err := c.store.Counter(request.GetName())
	return counterMessage(request.GetName(), counter), err
}

func (c *counts) UpdateCounter(_ context.Context, request *beta.UpdateCounterRequest) (*beta.Counter, error) {
	update := request.GetCounterUpdateRequest()
	if update == nil {
		return nil, errors.New("invalid argument: counterUpdateRequest is required")
	}
	change := store.CounterChange{Delta: update.CountDiff}
	if update.Capacity != nil {
		c.called("setcapacitycounter")
		change.Capacity = &update.Capacity.Value
	}
	if update.Count != nil {
		c.called("setcountcounter")
		change.Count = &update.Count.Value
	}
	if update.CountDiff != 0 {
		c.called("updatecounter")
	}
	counter, err := c.store.UpdateCounter(update.Name, change)
	return counterMessage(update.Name, counter), err
}

func (c *counts) GetList(_ context.Context, request *beta.GetListRequest) (*beta.List, error) {
	c.called("getlist")
	list, err := c.store.List(request.GetName())
	return listMessage(request.GetName(), list), err
}

func (c *counts) UpdateList(_ context.Context, request *beta.UpdateListRequest) (*beta.List, error) {
	c.called("updatelist")
	wanted := request.GetList()
	if wanted == nil || request.GetUpdateMask() == nil {
		return nil, errors.New("invalid argument: list and update_mask are required")
	}
	var capacity *int64
	var values *[]string
	if len(request.UpdateMask.Paths) == 0 {
		// An empty mask means the fields that are set. Agones's Node.js SDK sends one to set a capacity.
		if wanted.Capacity != 0 {
			capacity = &wanted.Capacity
		}
		if len(wanted.Values) > 0 {
			values = &wanted.Values
		}
		if capacity == nil && values == nil {
			return nil, errors.New("invalid argument: update_mask is empty; name capacity or values")
		}
	}
	for _, path := range request.UpdateMask.Paths {
		switch fold(path) {
		case "capacity":
			capacity = &wanted.Capacity
		case "values":
			values = &wanted.Values
		case "name":
		default:
			return nil, fmt.Errorf("invalid argument: update_mask names %.80q; use capacity or values", path)
		}
	}
	list, err := c.store.UpdateList(wanted.Name, capacity, values)
	return listMessage(wanted.Name, list), err
}

func (c *counts) AddListValue(_ context.Context, request *beta.AddListValueRequest) (*beta.List, error) {
	c.called("addlistvalue")
	list, err := c.store.AddListValue(request.GetName(), request.GetValue())
	return listMessage(request.GetName(), list), err
}

func (c *counts) RemoveListValue(_ context.Context, request *beta.RemoveListValueRequest) (*beta.List, error) {
	c.called("removelistvalue")
	list, err := c.store.RemoveListValue(request.GetName(), request.GetValue())
	return listMessage(request.GetName(), list), err
}

func counterMessage(name string, counter agonesv1.Counter) *beta.Counter {
	return &beta.Counter{Name: name, Count: counter.Count, Capacity: counter.Capacity}
}

func listMessage(name string, list agonesv1.List) *beta.List {
	return &beta.List{Name: name, Capacity: list.Capacity, Values: list.Values}
}
