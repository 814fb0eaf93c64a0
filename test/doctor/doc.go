// Package doctor tests, in the lab, the commands that inspect a host.
package doctor
