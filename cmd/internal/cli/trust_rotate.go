package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-project/billet/cmd/internal/cli/trustdir"
)

var afterRotation = map[trustdir.Step]string{
	trustdir.Begin: "Every identity now trusts the old CA and the new. " +
		"Once every region and matchmaker has its files: billet trust rotate switch",
	trustdir.Switch: "The new CA has reissued every identity. Once every region and matchmaker has its files: billet trust rotate finish",
	trustdir.Finish: "No identity trusts an old CA. Give every region and matchmaker its files.",
}

func (v *trustVerb) newRotate() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate begin|switch|finish",
		Short: "Replace the CA in three steps, with no failed call",
		Long: `Replace the CA in three steps, with no failed call. After each, hand out the matchmakers' files again.

  begin    creates the new CA, and has everyone trust both
  switch   has the new CA reissue every identity
  finish   stops trusting the old CA

With --install, a step is refused until every region holds the files of the one before.`,
		Example:   "  billet trust rotate begin --install",
		ValidArgs: []string{string(trustdir.Begin), string(trustdir.Switch), string(trustdir.Finish)},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: v.withDir(func(cmd *cobra.Command, dir trustdir.Dir, args []string) error {
			step := trustdir.Step(args[0])
			identities, err := dir.Identities()
			if err != nil {
				return err
			}
			sites, err := v.sitesToInstall(cmd, dir, identities)
			if err != nil {
				return err
			}
			if step != trustdir.Begin && step == dir.LastStep().Next() {
				if err := requireCurrent(cmd, dir, sites); err != nil {
					return err
				}
			}
			if err := dir.Rotate(step); err != nil {
				return err
			}
			if err := installAll(cmd, dir, sites); err != nil {
				return err
			}
			say(cmd, "%s", afterRotation[step])
			return nil
		}),
	}
	v.registerInstall(cmd)
	return cmd
}

func requireCurrent(cmd *cobra.Command, dir trustdir.Dir, sites []trustdir.Site) error {
	for _, site := range sites {
		if current, err := dir.Current(cmd.Context(), site); err != nil {
			return err
		} else if !current {
			return fmt.Errorf("region %s does not hold the last step's files, so this step would cut it off; run `billet trust install %[1]s` first",
				site.Name)
		}
	}
	return nil
}
