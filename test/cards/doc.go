// Package cards tests sandboxes on the kernel's own mlx5 and efa drivers, with the
// lab's emulated cards, and with the stacks that users bring.
package cards
