package gateway

import "time"

// SetUploadTimeout replaces the time that a request has to arrive.
func (o *Options) SetUploadTimeout(timeout time.Duration) { o.uploadTimeout = timeout }
