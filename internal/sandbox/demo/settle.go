package demo

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	"github.com/billet-project/billet/internal/sandbox"
)

// newsTime lets a region tell the others that a Fleet can grow. It does so four times a second, and no API shows that they have heard.
const newsTime, autoscalerPatience = time.Second, 5 * time.Second

// settle waits for new autoscalers to take effect in every region. Until then their Fleets cannot grow,
// so a request that is pasted right after would start its server in whichever region was first.
func settle(ctx context.Context, regions []*rest.Config) error {
	scheme := runtime.NewScheme()
	if err := autoscalingv1.AddToScheme(scheme); err != nil {
		return err
	}
	patient, cancel := context.WithTimeout(ctx, autoscalerPatience)
	defer cancel()
	for _, config := range regions {
		api, err := client.New(config, client.Options{Scheme: scheme})
		if err != nil {
			return err
		}
		// One that never scales was applied all the same, and its status says why.
		_ = sandbox.Await(patient, "the autoscalers", func(ctx context.Context) error {
			var list autoscalingv1.FleetAutoscalerList
			err := api.List(ctx, &list)
			for _, scaler := range list.Items {
				if !scaler.Status.AbleToScale {
					return fmt.Errorf("%s cannot scale yet", scaler.Name)
				}
			}
			return err
		})
	}
	select {
	case <-ctx.Done():
	case <-time.After(newsTime):
	}
	return ctx.Err()
}
