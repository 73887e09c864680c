applications = {
  api    = "api-live"
  web    = "web-live"
  worker = "worker-live"
}
