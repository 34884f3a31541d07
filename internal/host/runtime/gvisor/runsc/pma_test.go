package runsc

import (
	"fmt"
	"reflect"
	"sync"
	"testing"

	"gvisor.dev/gvisor/pkg/sentry/mm"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// The linker checks only that the linked functions exist.
func TestTheMirroredTypesAndFunctionsAreGVisors(t *testing.T) {
	pmas, _ := reflect.TypeFor[mm.MemoryManager]().FieldByName("pmas")
	set := reflect.PointerTo(pmas.Type)
	first, _ := set.MethodByName("FirstSegment")
	iterator := first.Type.Out(0)
	for _, each := range []struct {
		receiver   reflect.Type
		name, want string
	}{
		{set, "FirstSegment", "func(*mm.pmaSet) mm.pmaIterator"},
		{set, "FindSegment", "func(*mm.pmaSet, hostarch.Addr) mm.pmaIterator"},
		{set, "Isolate", "func(*mm.pmaSet, mm.pmaIterator, hostarch.AddrRange) mm.pmaIterator"},
		{iterator, "NextSegment", "func(mm.pmaIterator) mm.pmaIterator"},
		{iterator, "Range", "func(mm.pmaIterator) hostarch.AddrRange"},
		{iterator, "ValuePtr", "func(mm.pmaIterator) *mm.pma"},
	} {
		if method, _ := each.receiver.MethodByName(each.name); fmt.Sprint(method.Type) != each.want {
			t.Errorf("%s is %v", each.name, method.Type)
		}
	}
	value, _ := iterator.MethodByName("ValuePtr")
	mirrors := map[reflect.Type]reflect.Type{
		reflect.TypeFor[pma](): value.Type.Out(0).Elem(), reflect.TypeFor[pmaIterator](): iterator,
	}
	for ours, theirs := range mirrors {
		for field := range ours.Fields() {
			real, found := theirs.FieldByName(field.Name)
			if !found || real.Offset != field.Offset || real.Type != field.Type && real.Type.Kind() != reflect.Pointer {
				t.Errorf("%v has %+v in place of %+v", theirs, real, field)
			}
		}
	}
	if iterator.Size() != reflect.TypeFor[pmaIterator]().Size() {
		t.Errorf("an iterator has %d bytes", iterator.Size())
	}
	for range pageTableOf(new(mm.MemoryManager)).all() {
		t.Error("an empty address space has a pma")
	}
}

func TestTheLoaderHasTheFieldsThatSkipLoadingUses(t *testing.T) {
	skipLoading(new(pgalloc.MemoryFile), nil)
	progress, _ := memoryFileLoadType().FieldByName("minUnstarted")
	file, _ := memoryFileLoadType().FieldByName("pf")
	lock, _ := file.Type.Elem().FieldByName("amflsMu")
	if progress.Type != reflect.TypeFor[uint64]() || !reflect.PointerTo(lock.Type).Implements(reflect.TypeFor[sync.Locker]()) {
		t.Errorf("they are %v and %v", progress.Type, lock.Type)
	}
}
