package main

import (
	"bytes"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
)

// describeResource prints an encoded Resource, which must be the bytes that Go would write for it.
func describeResource(encoded []byte) error {
	resource := &Resource{}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(encoded, resource); err != nil {
		return err
	}
	if again, err := proto.Marshal(resource); err != nil || !bytes.Equal(again, encoded) {
		return errors.New("not Go's encoding")
	}
	fmt.Printf("%s hide=%t icon=%s cost=%d\n", resource.Name, resource.Hide, resource.Icon, resource.DailyCost)
	for _, item := range resource.Metadata {
		fmt.Printf("%s=%s sensitive=%t null=%t\n", item.Key, item.Value, item.Sensitive, item.IsNull)
	}
	return nil
}
