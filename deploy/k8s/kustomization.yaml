# Set your image and servers here, then: kubectl apply -k deploy/k8s
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: adlever

resources: [base]

# components:
#   - pod-monitor   # needs the Prometheus Operator
#   - scale-on-lag  # needs prometheus-adapter

images:
  - name: adlever
    newName: your-registry.example/adlever
    newTag: 0.1.0

# Any setting of docs/settings.md but the secrets. A change here rolls the pods.
configMapGenerator:
  - name: adlever
    literals:
      - ADLEVER_KAFKA=kafka.kafka:9092
      - ADLEVER_REDIS_URL=redis://redis.redis:6379/0
      # - ADLEVER_CONVERSIONS_TOPIC=ad-conversions  # make the topic first
