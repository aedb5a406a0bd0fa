package node

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
	"github.com/billet-project/billet/internal/sandbox/proc"
)

// Program is what an image runs, whatever the container's command says.
type Program struct {
	Path string
	// Args come before the container's own. Name here any port that the program opens by default,
	// as in --health-port=8080, so that it is moved with the others.
	Args []string
	// Env holds NAME=value entries, which the container's own override.
	Env []string
}

// imageName drops the registry, tag and digest.
func imageName(image string) string {
	image, _, _ = strings.Cut(image, "@")
	image, _, _ = strings.Cut(path.Base(image), ":")
	return image
}

func (p *pod) launch(c *container) (task, error) {
	program, known := p.pool.options.Images[imageName(c.spec.Image)]
	if !known && !c.simulated {
		return nil, startError{"ErrImagePull", fmt.Errorf("the sandbox has no program for image %q", c.spec.Image)}
	}
	env, err := p.environment(c.spec)
	if err != nil {
		return nil, startError{"CreateContainerConfigError", err}
	}
	if c.simulated {
		return p.simulate(c), nil
	}
	args := slices.Concat(program.Args, c.spec.Args)
	for i, arg := range args {
		args[i] = expand(arg, env)
	}
	if err := p.movePorts(c.spec, args, env); err != nil {
		return nil, err
	}
	if p.seesToken(c.spec) {
		if env["KUBECONFIG"], err = p.credentials(); err != nil {
			return nil, err
		}
	}
	liveness, err := p.liveness(c.spec)
	if err != nil {
		return nil, err
	}
	spec := proc.Spec{
		Path: program.Path, Args: args, Env: slices.Clone(program.Env),
		Log: filepath.Join(p.pool.options.LogDir, fmt.Sprintf("pod_%s_%s_%s.log", p.object.Namespace, p.object.Name, c.spec.Name)),
	}
	for name, value := range env {
		spec.Env = append(spec.Env, name+"="+value)
	}
	process, err := proc.Start(spec)
	if err != nil {
		return nil, err
	}
	if liveness != nil {
		go p.enforce(liveness, process)
	}
	return process, nil
}

// seesToken is false where a container hides the token under another volume, as game containers do.
func (p *pod) seesToken(spec corev1.Container) bool {
	return slices.ContainsFunc(spec.VolumeMounts, func(mount corev1.VolumeMount) bool {
		return mount.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount" &&
			slices.ContainsFunc(p.object.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.Projected != nil })
	})
}

// credentials returns a kubeconfig whose token, like a mounted one, names this Pod and dies with it.
func (p *pod) credentials() (string, error) {
	const lifetime = 365 * 24 * time.Hour // nothing renews it
	if p.kubeconfig != "" {
		return p.kubeconfig, nil
	}
	token, err := p.pool.core.CoreV1().ServiceAccounts(p.object.Namespace).CreateToken(p.ctx, p.object.Spec.ServiceAccountName,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: new(int64(lifetime.Seconds())),
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.object.Name, UID: p.object.UID},
		}}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("requesting a token: %w", err)
	}
	config := rest.AnonymousClientConfig(p.pool.config)
	config.BearerToken = token.Status.Token
	path := filepath.Join(p.pool.dir.Path, string(p.object.UID)+".kubeconfig")
	if err := kubeconfig.Write(path, config, p.object.Namespace); err != nil {
		return "", err
	}
	p.kubeconfig = path
	return path, nil
}
