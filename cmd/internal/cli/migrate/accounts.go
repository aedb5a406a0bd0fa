package migrate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/billet-project/billet/cmd/internal/cli/doctor"
)

func (e *exam) checkAccounts(ctx context.Context) {
	ours := e.settings.GameServers.AccountName
	theirs := cmp.Or(e.environment(ctx, "agones-controller")["SDK_SERVICE_ACCOUNT"], ours)
	e.check.Examined = "game Pods run as " + ours
	if theirs != ours {
		e.find(doctor.Problem, "set gameServers.accountName to "+theirs,
			"game Pods run as %s, and Billet's chart would provide for %s instead", theirs, ours)
	}
	for _, namespace := range e.settings.GameNamespaces {
		e.checkSDKAccount(ctx, namespace, theirs)
		if ours == "agones-sdk" {
			e.checkSDKBinding(ctx, namespace)
		}
	}
	for _, kind := range []resourceKind{fleets, sets, servers} {
		pod := []string{"spec", "template", "spec", "template", "spec"}
		if kind == servers {
			pod = pod[2:]
		}
		for _, object := range e.list(ctx, kind) {
			named, _, _ := unstructured.NestedString(object.Object, append(pod, "serviceAccountName")...)
			older, _, _ := unstructured.NestedString(object.Object, append(pod, "serviceAccount")...)
			if account := cmp.Or(named, older, ours); account != ours && account != "agones-sdk" {
				e.find(doctor.Warning, "keep that account bound to the ClusterRole agones-sdk; to have it confined, make it gameServers.accountName",
					"%s runs as %s, which Billet's admission policy does not confine to its own GameServer", title(object), account)
			}
		}
	}
}

// checkSDKAccount finds what the account has now and the values lack.
func (e *exam) checkSDKAccount(ctx context.Context, namespace, name string) {
	var account corev1.ServiceAccount
	e.get(ctx, namespace, name, &account)
	games := e.settings.GameServers
	for _, key := range slices.Sorted(maps.Keys(account.Annotations)) {
		domain, _, _ := strings.Cut(key, "/")
		byTool := slices.Contains([]string{"meta.helm.sh", "helm.sh", "kubectl.kubernetes.io", "argocd.argoproj.io"}, domain)
		if !byTool && account.Annotations[key] != cmp.Or(games.AccountAnnotationsByNamespace[namespace][key], games.AccountAnnotations[key]) {
			e.find(doctor.Problem, fmt.Sprintf("copy it into gameServers.accountAnnotationsByNamespace.%s", namespace),
				"the account %s/%s has the annotation %s, which the values lack or set otherwise", namespace, name, key)
		}
	}
	for _, secret := range account.ImagePullSecrets {
		if !slices.Contains(e.settings.Image.PullSecrets, secret.Name) {
			e.find(doctor.Problem, "add it to image.pullSecrets",
				"the account %s/%s pulls images with the Secret %s, which the values lack", namespace, name, secret.Name)
		}
	}
}

// checkSDKBinding finds others who rely on the binding that Billet's chart takes over and rewrites.
func (e *exam) checkSDKBinding(ctx context.Context, namespace string) {
	var binding rbacv1.RoleBinding
	e.get(ctx, namespace, "agones-sdk-access", &binding)
	for _, subject := range binding.Subjects {
		name := subject.Name
		if subject.Kind == rbacv1.ServiceAccountKind {
			name = "system:serviceaccount:" + cmp.Or(subject.Namespace, namespace) + ":" + name
		}
		if name != "system:serviceaccount:"+namespace+":agones-sdk" {
			e.find(doctor.Problem, "give it a RoleBinding of its own to the ClusterRole agones-sdk first",
				"%s has its rights from the RoleBinding %s/agones-sdk-access, and would lose them in the controller step", name, namespace)
		}
	}
}
