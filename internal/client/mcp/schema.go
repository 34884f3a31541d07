package mcp

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// inputSchema returns the JSON schema of In, with the tags default, enum, min and max applied. No number may be
// negative, and no required text empty, unless min says so.
func inputSchema[In any]() *jsonschema.Schema {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err)
	}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[In]()) {
		name, optional, _ := strings.Cut(field.Tag.Get("json"), ",")
		property := schema.Properties[name]
		if property == nil {
			continue
		}
		// Several models' APIs reject a list of types, here null and one other.
		if len(property.Types) > 0 {
			property.Type, property.Types = property.Types[len(property.Types)-1], nil
		}
		fallback := field.Tag.Get("default")
		switch property.Type {
		case "integer":
			least, _ := strconv.ParseFloat(field.Tag.Get("min"), 64)
			most, _ := strconv.ParseFloat(cmp.Or(field.Tag.Get("max"), "1e12"), 64)
			property.Minimum, property.Maximum = &least, &most
		case "string":
			if optional == "" && field.Tag.Get("min") != "0" {
				property.MinLength = new(1)
			}
			if fallback != "" {
				fallback = strconv.Quote(fallback)
			}
			for choice := range strings.FieldsSeq(field.Tag.Get("enum")) {
				property.Enum = append(property.Enum, choice)
			}
		}
		if fallback != "" {
			property.Default = json.RawMessage(fallback)
		}
	}
	return schema
}
