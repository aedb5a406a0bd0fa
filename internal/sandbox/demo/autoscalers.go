package demo

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	autoscalingv1 "github.com/billet-project/billet/api/autoscaling/v1"
	billetv1 "github.com/billet-project/billet/api/billet/v1"
	"github.com/billet-project/billet/internal/sandbox"
)

const autoscalerPatience = 20 * time.Second

// awaitAutoscalers waits until the entry region knows which Fleets can grow, in every region.
// A request that is pasted sooner would start its server in whichever region was heard first.
func awaitAutoscalers(ctx context.Context, regions map[string]*rest.Config, out io.Writer) error {
	scheme := runtime.NewScheme()
	if err := autoscalingv1.AddToScheme(scheme); err != nil {
		return err
	}
	conn, err := dialEndpoint()
	if err != nil {
		return err
	}
	defer conn.Close()
	limited, cancel := context.WithTimeout(ctx, autoscalerPatience)
	defer cancel()
	for name, config := range regions {
		api, err := client.New(config, client.Options{Scheme: scheme})
		if err != nil {
			return err
		}
		err = sandbox.Await(limited, "the autoscalers of "+name, func(ctx context.Context) error {
			return checkAutoscalers(ctx, name, api, billetv1.NewAllocatorClient(conn))
		})
		if err != nil {
			fmt.Fprintf(out, "Applied, but not yet in effect: %v\n", err)
			break
		}
	}
	return ctx.Err()
}

func checkAutoscalers(ctx context.Context, region string, api client.Client, billet billetv1.AllocatorClient) error {
	var scalers autoscalingv1.FleetAutoscalerList
	if err := api.List(ctx, &scalers, client.InNamespace(sandbox.Namespace)); err != nil {
		return err
	}
	status, err := billet.Status(ctx, &billetv1.StatusRequest{Namespace: sandbox.Namespace})
	if err != nil {
		return err
	}
	var heard []*billetv1.FleetCapacity
	for _, policy := range status.GetPolicies() {
		if policy.GetCluster() == region {
			heard = policy.GetFleets()
		}
	}
	for _, scaler := range scalers.Items {
		grows := func(f *billetv1.FleetCapacity) bool { return f.GetFleet() == scaler.Spec.FleetName && f.GetCanGrow() }
		if !scaler.Status.AbleToScale {
			return fmt.Errorf("%s cannot scale; `billet doctor --context %s` says why", scaler.Name, region)
		}
		if !scaler.Status.ScalingLimited && !slices.ContainsFunc(heard, grows) {
			return fmt.Errorf("%s has not heard that Fleet %s can grow", status.GetCluster(), scaler.Spec.FleetName)
		}
	}
	return nil
}
