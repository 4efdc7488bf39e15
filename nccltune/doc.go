// Package nccltune recognises the machine that it runs on and plans the NCCL
// settings that its vendor advises for the software that is installed.
//
// [NewPlan] reads files and changes nothing. [Plan.Apply] puts a plan into effect in
// this process, and [Plan.Environ] in a child. Do either before NCCL's first
// call, since NCCL reads most variables only once.
//
// A plan never overrides people. From the strongest to the weakest:
//
//  1. the environment;
//  2. NCCL's own files: NCCL_CONF_FILE or ~/.nccl.conf, then /etc/nccl.conf;
//  3. the user's profiles, from [WithProfiles] or package config;
//  4. a script or file that the machine's vendor installed;
//  5. the profiles built into this package.
//
// A setting that loses stays in the plan, with the cause.
package nccltune
