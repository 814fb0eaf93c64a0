// Package nvidia puts nvproxy's pins and allocations on the sandbox's books.
package nvidia
