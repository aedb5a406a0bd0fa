package apiclient

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// Pod reads a whole Pod as it is now, whatever its labels, or returns nil if there is none. It lists, as the allocator may not get Pods.
func (c *Client) Pod(ctx context.Context, name Name) (*corev1.Pod, error) {
	text, err := send(ctx, c.request(http.MethodGet, Resource{group: Pods.group, plural: Pods.plural}, name.Namespace).
		Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", name.Name).String()))
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := json.Unmarshal(text, &pods); err != nil {
		return nil, err
	}
	switch {
	case pods.ResourceVersion == "":
		return nil, errors.New("the reply is not a list")
	case len(pods.Items) == 0:
		return nil, nil
	}
	return &pods.Items[0], nil
}
