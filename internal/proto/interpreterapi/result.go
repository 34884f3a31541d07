package interpreterapi

// Result is a value or a display, in each form that it has.
type Result struct {
	Text string `json:"text,omitempty"`
	Formats
}
