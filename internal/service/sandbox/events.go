package sandbox

// SuspensionEvents are the kinds of event that tell of a running sandbox which the server has saved, to go on later.
var SuspensionEvents = []string{"suspended", eventSwappedOut}
