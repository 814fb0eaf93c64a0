package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	// readyLabel is what deploy/runtimeclass.yaml selects.
	readyLabel  = "gvisor-rdma"
	credentials = "/var/run/secrets/kubernetes.io/serviceaccount/"
)

// apiServer reaches this node's object. One request does not warrant client-go.
type apiServer struct {
	client         *http.Client
	nodeURL, token string
}

func inCluster() (*apiServer, error) {
	token, tokenErr := os.ReadFile(credentials + "token")
	authority, err := os.ReadFile(credentials + "ca.crt")
	if err = cmp.Or(tokenErr, err); err != nil {
		return nil, fmt.Errorf("this must run in a pod with a service account: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	address := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	return &apiServer{
		client:  &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, Timeout: 2 * time.Minute},
		nodeURL: "https://" + address + "/api/v1/nodes/" + os.Getenv("NODE_NAME"),
		token:   string(token),
	}, nil
}

func (a *apiServer) label(ctx context.Context, ready bool) error {
	value := "null"
	if ready {
		value = `"true"`
	}
	patch := fmt.Sprintf(`{"metadata": {"labels": {%q: %s}}}`, readyLabel, value)
	request, err := http.NewRequestWithContext(ctx, http.MethodPatch, a.nodeURL, strings.NewReader(patch))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Content-Type", "application/merge-patch+json")
	response, err := a.client.Do(request)
	if err != nil {
		return fmt.Errorf("labelling the node: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("labelling the node: %s: %s", response.Status, reason)
	}
	return nil
}
