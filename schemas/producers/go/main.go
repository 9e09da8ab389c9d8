// Submits a task as bare data, which needs no CloudEvents library: go run . BROKERS TENANT TASK
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "Usage: submit BROKERS TENANT TASK")
		os.Exit(2)
	}
	if err := submit(strings.Split(os.Args[1], ","), os.Args[2], os.Args[3]); err != nil {
		log.Fatal(err)
	}
}

func submit(brokers []string, tenant, task string) error {
	data, err := json.Marshal(map[string]string{"tenant": tenant, "task": task})
	if err != nil {
		return err
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.RecordDeliveryTimeout(time.Minute))
	if err != nil {
		return err
	}
	defer client.Close()

	prefix := cmp.Or(os.Getenv("SUBLET_TOPIC_PREFIX"), "sublet")
	record := &kgo.Record{Topic: prefix + ".task-submitted", Key: []byte(tenant), Value: data}
	if os.Getenv("SUBLET_OWN_TOPIC") == "true" {
		// A tenant's own topic takes several kinds of event, so the headers must say which this is.
		record.Topic = prefix + ".tenant." + tenant
		record.Headers = []kgo.RecordHeader{
			{Key: "ce_specversion", Value: []byte("1.0")},
			{Key: "ce_type", Value: []byte("dev.sublet.task-submitted.v1")},
		}
	}
	return client.ProduceSync(context.Background(), record).FirstErr()
}
