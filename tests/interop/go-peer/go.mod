module peer

go 1.27

require github.com/go-zookeeper/zk v1.0.4
