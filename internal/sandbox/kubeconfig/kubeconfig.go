// Package kubeconfig hands connections to another process.
package kubeconfig

import (
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Write saves config's address, authority and token as a kubeconfig file.
func Write(path string, config *rest.Config, namespace string) error {
	const name = "sandbox"
	return WriteContexts(path, map[string]*rest.Config{name: config}, name, namespace)
}

// WriteContexts is Write for several clusters, each under the name of its context.
func WriteContexts(path string, contexts map[string]*rest.Config, current, namespace string) error {
	file := api.NewConfig()
	file.CurrentContext = current
	for name, config := range contexts {
		file.Clusters[name] = &api.Cluster{Server: config.Host, CertificateAuthorityData: config.CAData}
		file.AuthInfos[name] = &api.AuthInfo{Token: config.BearerToken}
		file.Contexts[name] = &api.Context{Cluster: name, AuthInfo: name, Namespace: namespace}
	}
	return clientcmd.WriteToFile(*file, path)
}
