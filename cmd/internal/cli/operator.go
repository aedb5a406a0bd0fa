package cli

import "github.com/spf13/cobra"

// addOperatorVerbs adds the verbs that a person runs, grouped as help shows them.
func addOperatorVerbs(root *cobra.Command) {
	add := func(title string, verbs ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, verb := range verbs {
			verb.GroupID = title
			root.AddCommand(verb)
		}
	}
	add("See and steer the federation:", newStatus(), newDrain(), newUndrain(), newRollout(), newWhy(), newDoctor(), newAllocated())
	add("Call an allocator:", newAllocate(), newExplain(), newLookup(), newConfirm(), newRelease(), newMatches(), newBench())
	add("Set up and remove:", newTrust(), newMigrate(), newPlan(), newSimulate(), newReleaseFinalizers())
	root.Example = `  billet status       # which region is unwell, and why
  billet drain us     # send it no new matches
  billet doctor       # check this installation`
}
