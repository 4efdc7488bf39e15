// Package faults holds only tests. They run ranks as real processes, and kill,
// freeze, misconfigure and cut them off, or start a thousand of them.
package faults
