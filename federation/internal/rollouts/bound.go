package rollouts

import (
	"strings"
	"unicode"

	billetv1 "github.com/billet-project/billet/api/billet/v1"
	rolloutv1 "github.com/billet-project/billet/api/rollout/v1"
)

// These keep a status far below the largest object that Kubernetes stores, whatever peers say.
const (
	// maxClusters is as many as the waves can name.
	maxClusters  = 500
	maxNameBytes = 253
	// maxWordBytes is above a label's limit, so that a word that was cut names no release.
	maxWordBytes = 64
	// maxMessageBytes is for one cluster, and allMessagesBytes is shared by all.
	maxMessageBytes, allMessagesBytes = 1000, 64_000
)

func fromMessage(p *billetv1.RolloutProgress) rolloutv1.Progress {
	return bound(rolloutv1.Progress{
		Phase: rolloutv1.Phase(p.GetPhase()), Release: p.GetRelease(), Template: p.GetTemplate(),
		LastGood: p.GetLastGood(), LastGoodTemplate: p.GetLastGoodTemplate(), Step: p.GetStep(), Steps: p.GetSteps(), Share: p.GetShare(),
		Passed: p.GetPassed(), Failed: p.GetFailed(), Needed: p.GetNeeded(), Reason: p.GetReason(), Message: p.GetMessage(),
	})
}

func bound(p rolloutv1.Progress) rolloutv1.Progress {
	return rolloutv1.Progress{
		Phase: word(p.Phase), Release: word(p.Release), Template: word(p.Template),
		LastGood: word(p.LastGood), LastGoodTemplate: word(p.LastGoodTemplate), Step: max(p.Step, 0), Steps: max(p.Steps, 0),
		Share: word(p.Share), Passed: count(p.Passed), Failed: count(p.Failed), Needed: count(p.Needed),
		Reason: word(p.Reason), Message: sentence(p.Message, maxMessageBytes),
	}
}

// count stays within what a JSON number holds exactly.
func count(n int64) int64 { return min(max(n, 0), 1<<53) }

// word leaves the characters of labels and percentages.
func word[T ~string](text T) T {
	return T(strings.Map(func(r rune) rune {
		if r <= unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || strings.ContainsRune("-_.% ", r) {
			return r
		}
		return '?'
	}, string(text[:min(len(text), maxWordBytes)])))
}

// sentence returns at most limit bytes of printable text.
func sentence(text string, limit int) string {
	const cut = "…"
	if len(text) > limit {
		text = text[:limit-len(cut)] + cut
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.ToValidUTF8(text, ""))
}
