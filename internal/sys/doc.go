// Package sys has what several packages need to know of the operating system:
// lists of environment variables, exit statuses, resource limits and sleep.
package sys
