// Package billetv1 is Billet's API for matchmakers and operators.
package billetv1

import "google.golang.org/grpc/status"

// FailureOf returns the details that an allocator gave its error. It is nil for
// any other error, such as one from the network, whose outcome is then unknown.
func FailureOf(err error) *Failure {
	for _, detail := range status.Convert(err).Details() {
		if failure, ok := detail.(*Failure); ok {
			return failure
		}
	}
	return nil
}
