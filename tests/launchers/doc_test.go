// Package launchers tests detection under real launchers, on the hosts of
// package lab. It holds only tests.
package launchers
