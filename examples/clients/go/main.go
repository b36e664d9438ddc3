// The read path and the lock with redigo: `go run main.go get 42`, `go run main.go buy 42`.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"

	"github.com/gomodule/redigo/redis"
)

var (
	errNotFound = errors.New("no such product")
	refreshes   sync.WaitGroup
	pool        = redis.Pool{MaxIdle: 16, Dial: func() (redis.Conn, error) {
		if url := os.Getenv("REDIS_URL"); url != "" {
			return redis.DialURL(url)
		}
		return redis.Dial("tcp", "127.0.0.1:6379")
	}}
)

// send takes a connection for each command, so a WAIT holds up nobody else.
func send(command string, args ...any) (any, error) {
	conn := pool.Get()
	defer conn.Close()
	return conn.Do(command, args...)
}

// load returns errNotFound for a row that does not exist.
func getOrLoad(key string, load func() (string, error)) (string, error) {
	reply, err := redis.Strings(send("CACHE.GETORLOAD", key, "EX", 60, "STALE", 30000, "WAIT", 1000))
	if err != nil {
		return "", err
	}
	status, value, token := reply[0], reply[1], reply[2]
	switch status {
	case "hit", "stale":
		return value, nil
	case "absent":
		return "", errNotFound
	case "load":
		return reload(key, token, load)
	case "refresh":
		refreshes.Add(1)
		go func() {
			defer refreshes.Done()
			if _, err := reload(key, token, load); err != nil {
				log.Print(err)
			}
		}()
		return value, nil
	default: // busy or unavailable: answer 503, and do not go to the database.
		return "", fmt.Errorf("%s is %s", key, status)
	}
}

func reload(key, token string, load func() (string, error)) (string, error) {
	row, err := load()
	var unsent error
	switch {
	case err == nil:
		_, unsent = send("CACHE.FILL", key, token, row)
	case errors.Is(err, errNotFound):
		_, unsent = send("CACHE.ABSENT", key, token)
	default:
		_, unsent = send("CACHE.FAIL", key, token)
	}
	if unsent != nil {
		log.Print(unsent) // The lease will run out by itself.
	}
	return row, err
}

func withLock(key string, work func(fence int64) error) error {
	grant, err := redis.Values(send("LOCK.ACQUIRE", key, "EX", 10, "WAIT", 1000))
	if errors.Is(err, redis.ErrNil) {
		return fmt.Errorf("%s is busy", key)
	} else if err != nil {
		return err
	}
	owner, fence := grant[0], grant[1].(int64)
	outcome := work(fence)
	if wasHeld, err := redis.Bool(send("LOCK.RELEASE", key, owner)); err != nil {
		return err
	} else if !wasHeld {
		return fmt.Errorf("%s was lost", key)
	}
	return outcome
}

// findProduct stands in for the database.
func findProduct(id string) (string, error) {
	if n, err := strconv.Atoi(id); err != nil {
		return "", errors.New("the query failed")
	} else if n != 42 {
		return "", errNotFound
	}
	return "teapot", nil
}

func run(args []string) error {
	defer refreshes.Wait()
	switch {
	case len(args) == 2 && args[0] == "get":
		product, err := getOrLoad("product:"+args[1], func() (string, error) { return findProduct(args[1]) })
		if errors.Is(err, errNotFound) {
			product = err.Error()
		} else if err != nil {
			return err
		}
		fmt.Println(product)
		return nil
	case len(args) == 2 && args[0] == "buy":
		return withLock("lock:"+args[1], func(fence int64) error {
			fmt.Println("bought with fence", fence)
			return nil
		})
	}
	return errors.New("usage: get|buy ID")
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
