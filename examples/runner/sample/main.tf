module "greeting" {
  source = "git::https://example.com/modules/greeting.git"
  name   = module.naming.name
}

module "naming" {
  source = "git::https://example.com/modules/naming.git"
}

output "greeting" {
  value = module.greeting.text
}
