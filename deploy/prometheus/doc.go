// Package prometheus holds alerting rules, and their test.
package prometheus
