// Predicts with a saved model through cgo, runs out of memory on purpose, and predicts again.
//
//	go run . MODEL-symbol.json MODEL.params
//
// The model's input `data` must take images of shape (batch, 3, 224, 224).
package main

/*
#cgo pkg-config: mxkeel
#include <mxkeel.h>
#include <mxnet/c_predict_api.h>
#include <stdlib.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"log"
	"os"
	"runtime"
	"unsafe"
)

var errOutOfMemory = errors.New("out of memory")

// call runs a C function. Its error is kept for the thread, so the goroutine must stay on one.
func call(function func() C.int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if function() == 0 {
		return nil
	}
	message := C.GoString(C.MXGetLastError())
	if C.MXKeelGetLastErrorKind() == C.MXKeelOutOfMemory {
		return fmt.Errorf("%w (%s)", errOutOfMemory, message)
	}
	return errors.New(message)
}

// predict returns the first output for a batch of images whose elements are all 1.
func predict(symbol, weights []byte, batch int) ([]float32, error) {
	name, json := C.CString("data"), C.CString(string(symbol))
	defer C.free(unsafe.Pointer(name))
	defer C.free(unsafe.Pointer(json))
	starts, shape := []C.uint32_t{0, 4}, []C.uint32_t{C.uint32_t(batch), 3, 224, 224}

	var predictor C.PredictorHandle
	if err := call(func() C.int {
		return C.MXPredCreate(json, unsafe.Pointer(&weights[0]), C.int(len(weights)), 1, 0,
			1, &name, &starts[0], &shape[0], &predictor)
	}); err != nil {
		return nil, err
	}
	defer C.MXPredFree(predictor)

	input := make([]C.float, batch*3*224*224)
	for i := range input {
		input[i] = 1
	}
	var dims *C.uint32_t
	var rank C.uint32_t
	for _, step := range []func() C.int{
		func() C.int { return C.MXPredSetInput(predictor, name, &input[0], C.uint32_t(len(input))) },
		func() C.int { return C.MXPredForward(predictor) },
		func() C.int { return C.MXPredGetOutputShape(predictor, 0, &dims, &rank) },
	} {
		if err := call(step); err != nil {
			return nil, err
		}
	}
	size := C.uint32_t(1)
	for _, dim := range unsafe.Slice(dims, rank) {
		size *= dim
	}
	output := make([]float32, size)
	return output, call(func() C.int { return C.MXPredGetOutput(predictor, 0, (*C.float)(&output[0]), size) })
}

func must(bytes []byte, err error) []byte {
	if err != nil {
		log.Fatal(err)
	}
	return bytes
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: predict SYMBOL PARAMS")
	}
	symbol, weights := must(os.ReadFile(os.Args[1])), must(os.ReadFile(os.Args[2]))
	limit := C.CString("256MiB")
	defer C.free(unsafe.Pointer(limit))
	if err := call(func() C.int { return C.MXKeelSetMemoryLimit(1, 0, limit) }); err != nil {
		log.Fatal(err)
	}
	for _, batch := range []int{1, 100, 1} {
		switch output, err := predict(symbol, weights, batch); {
		case err == nil:
			fmt.Printf("batch %d: the first output is %g\n", batch, output[0])
		case errors.Is(err, errOutOfMemory):
			fmt.Printf("batch %d: %v\n", batch, err)
		default:
			log.Fatal(err)
		}
	}
}
