package trustdir

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/billet-project/billet/internal/certs"
)

// Step is one of the three that replace the CA.
// The files of one step work with those of the next, so regions can be updated one by one.
type Step string

// The steps, in order.
const (
	// Begin creates the new CA, and has everyone trust both.
	Begin Step = "begin"
	// Switch has the new CA reissue every identity.
	Switch Step = "switch"
	// Finish stops trusting the old CA.
	Finish Step = "finish"
)

// LastStep is Finish when no rotation is under way.
func (d Dir) LastStep() Step {
	switch {
	case d.has(previousCA):
		return Switch
	case d.has(nextCA):
		return Begin
	}
	return Finish
}

// Next is the step that follows.
func (s Step) Next() Step { return map[Step]Step{Begin: Switch, Switch: Finish, Finish: Begin}[s] }

// Rotate takes the next step, or repeats the last to complete it.
func (d Dir) Rotate(step Step) error {
	last := d.LastStep()
	if step != last && step != last.Next() {
		return errors.New("that step is out of order; the next is `billet trust rotate " + string(last.Next()) + "`")
	}
	if err := d.catchUp(); err != nil || step == last {
		return err
	}
	var err error
	switch step {
	case Begin:
		err = d.createCA(nextCA)
	case Switch:
		err = os.Rename(d.join(signingCA), d.join(previousCA))
	case Finish:
		err = d.retire(previousCA)
	}
	if err != nil {
		return err
	}
	return d.catchUp()
}

// catchUp brings every identity in line with the CAs, however far an earlier run got.
func (d Dir) catchUp() error {
	if !d.has(signingCA) {
		if err := os.Rename(d.join(nextCA), d.join(signingCA)); err != nil {
			return err
		}
	}
	signer, err := readCertificate(d.join(signingCA))
	if err != nil {
		return err
	}
	trusted, err := d.trusted()
	if err != nil {
		return err
	}
	identities, err := d.Identities()
	if err != nil {
		return err
	}
	var outdated []Identity
	for _, identity := range identities {
		cert, err := readCertificate(identity.Path)
		if err != nil {
			return err
		}
		if cert.CheckSignatureFrom(signer) != nil {
			outdated = append(outdated, identity)
		} else if err := d.write(filepath.Join(identity.dir(), certs.CAFile), trusted); err != nil {
			return err
		}
	}
	_, err = d.Issue(outdated, true)
	return err
}
