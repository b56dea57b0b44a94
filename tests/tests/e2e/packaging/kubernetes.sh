# Run in an empty network namespace: applies kubernetes.yaml, and prints the pod that it would make.
ip link set lo up
openssl genrsa -out accounts.key 2048
echo 'token,admin,1,system:masters' >tokens
etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 >etcd.log 2>&1 &
etcd=$!
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --allow-privileged \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
    --token-auth-file tokens --service-account-issuer test \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    >server.log 2>&1 &
server=$!
trap 'kill -KILL $etcd $server || tail etcd.log server.log >&2' EXIT

ask() {
    kubectl --kubeconfig /dev/null --cache-dir kubectl --server https://127.0.0.1:6443 --token token \
        --certificate-authority certificates/apiserver.crt --tls-server-name kubernetes \
        --warnings-as-errors "$@"
}
until ask get --raw /readyz >/dev/null 2>&1; do
    [ $SECONDS -lt 300 ]
    kill -0 $etcd
    kill -0 $server
    sleep 0.5
done

ask apply --validate=strict -f kubernetes.yaml >&2
if sed s/hostPID/hostPid/ kubernetes.yaml | ask apply --validate=strict -f - >/dev/null 2>refusal; then
    echo 'a misspelt field was admitted' >&2
    exit 1
fi
grep hostPid refusal >&2

# What the controllers would do.
ask -n profd create serviceaccount default >&2
ask -n profd get daemonset profd -o jsonpath='{.spec.template.spec}' >spec
echo "{\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"metadata\": {\"name\": \"profd\"}, \"spec\": $(cat spec)}" |
    ask -n profd create --dry-run=server -o json -f -
