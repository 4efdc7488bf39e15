package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clusterenv/sdk/nccltune/bucket"
)

func newMountCommand() *cobra.Command {
	var opts bucket.Options
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "mount URL DIR [-- OPTION...]",
		Short: "Mount a gs:// or s3:// bucket",
		Long: `mount puts a bucket, or a prefix of it, at DIR through gcsfuse or mount-s3, which
must be installed and find their own credentials. Options after -- go to that
program as they are. Run it once on each node; "fusermount -u DIR" unmounts.

Without --read-write no object can be deleted or overwritten: an S3 mount can
only add objects, and a gs:// mount is read-only. The ARN of an S3 access point
may stand for the URL.`,
		Example: `  clusterenv mount gs://corpus/v2 /data
  clusterenv mount s3://checkpoints /ckpt --read-write --dry-run -- --region=us-east-2`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			return cobra.ExactArgs(2)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			opts.Args = args[2:]
			words, err := bucket.Command(args[0], args[1], opts)
			switch {
			case err != nil:
				return usageErrorf(cmd, "%w", err)
			case !dryRun:
				return bucket.Mount(cmd.Context(), args[0], args[1], opts)
			}
			for i, word := range words {
				if !plainWord.MatchString(word) {
					words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
				}
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(words, " "))
			return err
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the command, quoted for a shell, and run nothing")
	cmd.Flags().BoolVar(&opts.ReadOnly, "read-only", false, "forbid all writing")
	cmd.Flags().BoolVar(&opts.ReadWrite, "read-write", false, "let objects be made, overwritten and deleted")
	cmd.Flags().BoolVar(&opts.AllowOther, "allow-other", false, "let other users in")
	return cmd
}

// plainWord matches what a shell takes as it stands.
var plainWord = regexp.MustCompile(`^[A-Za-z0-9_./:,=+-]+$`)
