package runsc

import (
	"fmt"
	"reflect"
)

// private follows a path of gVisor's unexported fields, through pointers
// and interfaces. It returns the zero Value if a field is missing or nil.
func private(value reflect.Value, path ...string) reflect.Value {
	for _, name := range path {
		for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
			value = value.Elem()
		}
		if !value.IsValid() {
			break
		}
		value = value.FieldByName(name)
	}
	return value
}

// privatePointer returns the address of an unexported field as a T, which is its pointer
// type or an interface of that. It panics if a gVisor upgrade has changed the field.
func privatePointer[T any](value reflect.Value, path ...string) T {
	field := private(value, path...)
	if !field.IsValid() {
		panic(fmt.Sprintf("gVisor's %s has no field %v", value.Type(), path))
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(T)
}
