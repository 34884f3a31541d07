package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/util/apierr"
)

// EncodeError preserves an API error's kind, code, retry advice and owner. It returns nil for nil.
func EncodeError(err error) *nodepb.Error {
	if err == nil {
		return nil
	}
	encoded := &nodepb.Error{Message: err.Error(), Owner: apierr.OwnerOf(err)}
	if known, ok := errors.AsType[*apierr.Error](err); ok {
		encoded.Status, encoded.Message = int32(known.Kind.Status()), known.Error()
		encoded.Code, encoded.RetryAfter = known.Code, durationpb.New(known.RetryAfter)
	}
	// A message may quote a sandbox's bytes, and protobuf takes only UTF-8.
	encoded.Message = strings.ToValidUTF8(encoded.Message, "\uFFFD")
	return encoded
}

// DecodeError restores an error that happened on a node.
func DecodeError(encoded *nodepb.Error, node string) error {
	kind := apierr.KindOf(int(encoded.GetStatus()))
	switch {
	case encoded == nil:
		return nil
	case encoded.GetOwner() != "":
		return &apierr.NotOwnerError{Node: encoded.GetOwner()}
	case kind == apierr.Internal:
		return fmt.Errorf("on node %s: %s", cmp.Or(model.NodeName(node), "that owns it"), encoded.GetMessage())
	}
	return apierr.New(kind, "%s", encoded.GetMessage()).WithCode(encoded.GetCode()).
		WithRetryAfter(encoded.GetRetryAfter().AsDuration())
}

func errorDetail(err error) *nodepb.Error {
	if failed, ok := errors.AsType[*connect.Error](err); ok {
		for _, detail := range failed.Details() {
			value, _ := detail.Value() // A detail of an unknown type is not the one wanted.
			if encoded, ok := value.(*nodepb.Error); ok {
				return encoded
			}
		}
	}
	return nil
}

// EncodeRecord wraps a value of package model as JSON. All such types encode without error.
func EncodeRecord(value any) *nodepb.Record {
	encoded, _ := json.Marshal(value)
	return &nodepb.Record{Json: encoded}
}

func DecodeRecord[T any](record *nodepb.Record) (value T, err error) {
	err = json.Unmarshal(record.GetJson(), &value)
	return value, err
}
