// Real go-zookeeper, which answers each line of standard input with one line.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
)

// A lock cannot give up waiting, so an attempt that times out goes on until it is asked about again.
type contender struct {
	lock     *zk.Lock
	acquired chan error
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func (c *contender) acquire(patience time.Duration) bool {
	if c.acquired == nil {
		acquired := make(chan error, 1)
		c.acquired = acquired
		go func() { acquired <- c.lock.Lock() }()
	}
	select {
	case err := <-c.acquired:
		check(err)
		c.acquired = nil
		return true
	case <-time.After(patience):
		return false
	}
}

func main() {
	hosts, namespace, _ := strings.Cut(os.Args[1], "/")
	connection, _, err := zk.Connect([]string{hosts}, 30*time.Second, zk.WithLogInfo(false))
	check(err)
	at := func(path string) *contender {
		return &contender{lock: zk.NewLock(connection, "/"+namespace+path, zk.WorldACL(zk.PermAll))}
	}
	contenders := map[string]*contender{"mutex": at("/mutex"), "write": at("/rw")}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		order := strings.Fields(orders.Text())
		if order[0] == "release" {
			check(contenders[order[1]].lock.Unlock())
			fmt.Println("ok")
			continue
		}
		milliseconds, err := strconv.Atoi(order[2])
		check(err)
		fmt.Println(contenders[order[1]].acquire(time.Duration(milliseconds) * time.Millisecond))
	}
}
