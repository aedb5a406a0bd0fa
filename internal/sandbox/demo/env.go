package demo

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"k8s.io/client-go/rest"

	"github.com/billet-project/billet/internal/sandbox"
	"github.com/billet-project/billet/internal/sandbox/kubeconfig"
)

const (
	// dirVariable names the folder with the demo's kubeconfig. Apply and Say need it, so that they never act on real regions.
	dirVariable    = "BILLET_DEMO"
	kubeconfigName = "kubeconfig"

	// heading begins every file to source, so that no other file is overwritten.
	heading  = "# Written by billet-sandbox.\n"
	farewell = heading + "echo 'The demo has stopped. Start it with: make demo' >&2\nfalse\n"
)

// writeEnv fills dir with one kubeconfig, links to the programs, and a script for a shell to source. It returns the script.
func writeEnv(dir string, federation *sandbox.Federation, programs map[string]string) (script string, _ error) {
	if strings.ContainsRune(dir, os.PathListSeparator) {
		return "", fmt.Errorf("PATH and KUBECONFIG cannot name %s; set TMPDIR to a folder with no %q in its path", dir, os.PathListSeparator)
	}
	contexts := map[string]*rest.Config{}
	for _, region := range federation.Regions {
		contexts[region.Name] = region.Config
	}
	config, bin := filepath.Join(dir, kubeconfigName), filepath.Join(dir, "bin")
	err := errors.Join(kubeconfig.WriteContexts(config, contexts, entry, sandbox.Namespace), os.Mkdir(bin, 0o700))
	for name, path := range programs {
		err = errors.Join(err, os.Symlink(path, filepath.Join(bin, name)))
	}
	script = heading + fmt.Sprintf(`export %s=%s
export KUBECONFIG=%s
export BILLET_ENDPOINT=%s
export BILLET_TLS_DIR=%s
export PATH=%s:"$PATH"
`, dirVariable, quote(dir), quote(config), federation.Region(entry).Endpoint.Addr(), quote(federation.MatchmakerDir), quote(bin))
	return script, err
}

// shellPrograms are what the script puts on PATH. A kubectl is among them if it came with the kube-apiserver.
func shellPrograms(programs sandbox.Programs, apiServer string) (map[string]string, error) {
	found := map[string]string{"billet": programs.Billet, "billet-sandbox": programs.Game}
	if path, err := exec.LookPath(filepath.Join(filepath.Dir(apiServer), "kubectl")); err == nil {
		found["kubectl"] = path
	}
	for name, path := range found {
		absolute, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		found[name] = absolute
	}
	return found, nil
}

var errTaken = errors.New("another demo is using it")

// publish puts the script at path until withdraw is called. A lock keeps a second demo from turning the first one's path to itself.
// The file is never removed, so every demo locks the same one.
func publish(path, script string) (withdraw func(), err error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	write := func(text string) error {
		_, err := file.WriteAt([]byte(text), 0)
		return errors.Join(err, file.Truncate(int64(len(text))))
	}
	start := make([]byte, len(heading))
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = errTaken
	} else if size, _ := file.ReadAt(start, 0); size > 0 && string(start) != heading {
		err = errors.New("it holds something else, which would be lost")
	} else if err == nil {
		err = write(script)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		_ = write(farewell) // or it goes on naming files that are gone, as after a SIGKILL
		_ = file.Close()
	}, nil
}

// quote makes one word of a shell's command, with quotes only if it needs them.
func quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-"
	if strings.Trim(word, plain) == "" {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
